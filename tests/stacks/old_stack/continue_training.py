"""A user's script of 2020, which knows nothing of rayvive. Its last line says what happened, as JSON.

usage: continue_training.py CASE [OUTPUT]

It restores the case's agent, and compares a policy (a recurrent one if there is any) with the recording.
With OUTPUT it then trains with a remote worker, saves the agent and a new recording as the case OUTPUT,
and runs Tune.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile

import gym
import numpy as np
import ray
from ray import tune
from ray.rllib.agents import registry
from ray.rllib.env.multi_agent_env import MultiAgentEnv

CASE = os.path.abspath(sys.argv[1])
with open(os.path.join(CASE, "case.json")) as file:
    DETAILS = json.load(file)
POLICY = max(DETAILS["policies"], key=lambda name: DETAILS["policies"][name]["recurrent"])
RECORDED = dict(np.load(os.path.join(CASE, "expected", POLICY + ".npz")))
OBSERVATIONS = gym.spaces.Box(-np.inf, np.inf, RECORDED["obs"].shape[1:], np.float32)
BRIEF = {
    "train_batch_size": 40,
    "rollout_fragment_length": 40,
    "sgd_minibatch_size": 20,
    "num_sgd_iter": 5,
    "simple_optimizer": True,
    "lr": 0.001,
    "min_iter_time_s": 0,
    "min_time_s_per_reporting": 0,
    "log_level": "ERROR",
}
find_algorithm = getattr(registry, "get_trainer_class", None) or registry.get_agent_class


class Replayed(MultiAgentEnv):
    """Shows the recorded observations, and pays for repeating the recorded actions."""

    def reset(self):
        self.steps = 0
        return {"player": RECORDED["obs"][0]}

    def step(self, actions):
        reward = float(np.all(actions["player"] == RECORDED["action"][self.steps]))
        self.steps += 1
        return {"player": RECORDED["obs"][self.steps]}, {"player": reward}, {"__all__": self.steps == 10}, {}


def make_config(defaults, workers):
    folder = os.path.join(CASE, "agent")
    name = "params.pkl" if os.path.exists(os.path.join(folder, "params.pkl")) else "config.pkl"
    with open(os.path.join(folder, name), "rb") as file:
        saved = pickle.load(file)
    policies = saved.get("multiagent", {}).get("policies", {})
    if POLICY not in policies:
        space = DETAILS["policies"][POLICY]["action_space"]
        actions = gym.spaces.Discrete(space["n"]) if "n" in space else gym.spaces.Box(-1, 1, space["shape"])
        policies = {POLICY: (None, OBSERVATIONS, actions, {})}
    kept = ("model", "use_pytorch", "framework", "vf_share_layers")
    return {
        **{key: saved[key] for key in kept if key in saved},
        **{key: value for key, value in BRIEF.items() if key in defaults},
        "env": "replayed",
        "num_workers": workers,
        "multiagent": {"policies": policies, "policy_mapping_fn": lambda *_, **__: POLICY},
        **({"disable_env_checking": True} if "disable_env_checking" in defaults else {}),
    }


def play(policy):
    """What the policy computes from the recorded inputs."""
    state, steps = [np.asarray(part) for part in policy.get_initial_state()], []
    for obs, action, reward in zip(RECORDED["obs"], RECORDED["prev_action"], RECORDED["prev_reward"]):
        batch = [part[None] for part in state]
        previous = {"prev_action_batch": action[None], "prev_reward_batch": reward[None]} if state else {}
        chosen, state, extra = policy.compute_actions(obs[None], batch, explore=False, **previous)
        state = [part[0] for part in state]
        step = {"action": chosen[0], "value": extra["vf_preds"][0]}
        step["logits"] = extra.get("action_dist_inputs", extra.get("behaviour_logits"))[0]
        steps.append({**step, **{"state_{}".format(i): part for i, part in enumerate(state)}})
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


def difference(played, recorded):
    return float(max(np.abs(played[name] - recorded[name]).max() for name in played if name != "action"))


def refusal_of_fewer_weights(policy):
    state = policy.get_state()
    weights = state.get("weights", state)
    del weights[next(iter(weights))]
    try:
        policy.set_state(state)
    except (ValueError, RuntimeError) as error:
        return str(error)
    return None


def in_worker(trainer, function):
    return ray.get(trainer.workers.remote_workers()[0].for_policy.remote(function, POLICY))


def save_case(trainer, output):
    checkpoint = trainer.save(os.path.join(output, "agent"))
    for name in ("params.json", "params.pkl"):
        shutil.copy(os.path.join(trainer.logdir, name), os.path.join(output, "agent"))
    if os.path.exists(os.path.join(CASE, "models.py")):
        shutil.copy(os.path.join(CASE, "models.py"), output)
    os.mkdir(os.path.join(output, "expected"))
    np.savez(os.path.join(output, "expected", POLICY), **{**RECORDED, **play(trainer.get_policy(POLICY))})
    changed = {
        "checkpoint": os.path.relpath(checkpoint, output),
        "policies": {POLICY: DETAILS["policies"][POLICY]},
    }
    with open(os.path.join(output, "case.json"), "w") as file:
        json.dump({**DETAILS, **changed}, file)
    return checkpoint


def main(output):
    if os.path.exists(os.path.join(CASE, "models.py")):
        with open(os.path.join(CASE, "models.py")) as file:
            exec(file.read(), {"__name__": "__main__"})
    tune.register_env("replayed", lambda _: Replayed())
    old = {"include_webui": False, "redis_max_memory": 20 * 2**20} if ray.__version__ < "0.8.7" else {}
    ray.init(num_cpus=2, object_store_memory=100 * 2**20, **old)

    algorithm = find_algorithm(DETAILS["algorithm"])
    defaults = getattr(algorithm, "get_default_config", lambda: algorithm._default_config)()
    trainer = algorithm(config=make_config(defaults, workers=1 if output else 0))
    trainer.restore(os.path.join(CASE, DETAILS["checkpoint"]))
    report = {"ray": ray.__version__, "restored": difference(play(trainer.get_policy(POLICY)), RECORDED)}
    if not output:
        return report

    report["restored_in_worker"] = difference(in_worker(trainer, play), RECORDED)
    report["refusal_in_worker"] = in_worker(trainer, refusal_of_fewer_weights)
    report["steps"] = trainer.train()["timesteps_total"]
    report["trained"] = difference(play(trainer.get_policy(POLICY)), RECORDED)
    checkpoint = save_case(trainer, output)
    iterations = trainer.iteration + 2
    trainer.stop()

    with tempfile.TemporaryDirectory() as results:
        analysis = tune.run(
            DETAILS["algorithm"],
            config=make_config(defaults, workers=0),
            restore=checkpoint,
            stop={"training_iteration": iterations},
            checkpoint_at_end=True,
            local_dir=results,
            verbose=0,
        )
        (trial,) = analysis.trials
        report["tune"] = {
            "status": trial.status,
            "iterations": len(analysis.trial_dataframes[trial.logdir]),
            "saved": any(name.startswith("checkpoint_") for name in os.listdir(trial.logdir)),
        }
    return report


if __name__ == "__main__":
    outcome = main(os.path.abspath(sys.argv[2]) if sys.argv[2:] else None)
    ray.shutdown()
    print(json.dumps(outcome))
