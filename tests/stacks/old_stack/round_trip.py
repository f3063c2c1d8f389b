"""A user's script for any Ray from 0.7 to 2.24. Its last line says what happened, as JSON.

usage: round_trip.py save|continue FOLDER FRAMEWORK...

`save` trains a small agent, and writes it to FOLDER/FRAMEWORK with what it computes. `continue` restores
that agent and compares, trains with a remote worker, saves, restores again and runs Tune.
"""

import contextlib
import glob
import json
import os
import sys
import tempfile

import numpy as np
import psutil
import ray
from ray import tune

RELEASE = tuple(int(part) for part in ray.__version__.split("."))
OBSERVATIONS = np.random.RandomState(0).uniform(-1, 1, (6, 4)).astype("float32")


def algorithm_name(framework):
    return "A2C" if framework == "torch" and RELEASE < (0, 8, 4) else "PPO"


def algorithm(framework):
    name = algorithm_name(framework)
    if RELEASE >= (2,):
        return tune.registry.get_trainable_cls(name)
    from ray.rllib.agents import registry

    return (getattr(registry, "get_trainer_class", None) or registry.get_agent_class)(name)


def config(framework, workers):
    is_recurrent = framework == "tf" or RELEASE >= (0, 8, 6)
    settings = {
        "env": "CartPole-v1",
        "num_workers": workers,
        "model": {"fcnet_hiddens": [6], "use_lstm": is_recurrent, "lstm_cell_size": 4, "max_seq_len": 5},
        "lr": 0.01,
        "train_batch_size": 20,
        "sample_batch_size" if RELEASE < (0, 8, 4) else "rollout_fragment_length": 20,
        "log_level": "ERROR",
    }
    settings.update(
        {"use_pytorch": framework == "torch"} if RELEASE < (0, 8, 6) else {"framework": framework}
    )
    if algorithm_name(framework) == "A2C":
        return {**settings, "min_iter_time_s": 0.01}
    if RELEASE < (0, 8, 2):
        del settings["use_pytorch"]
    (settings["model"] if RELEASE[:2] == (1, 13) else settings)["vf_share_layers"] = True
    return {**settings, "sgd_minibatch_size": 10, "num_sgd_iter": 2}


def play(policy):
    """Return the logits, values and states that the policy computes from OBSERVATIONS."""
    state, numbers = [np.asarray(part) for part in policy.get_initial_state()], []
    for obs in OBSERVATIONS:
        _, state, extra = policy.compute_actions(obs[None], [part[None] for part in state])
        state = [part[0] for part in state]
        outputs = [
            extra[key] for key in ("action_dist_inputs", "behaviour_logits", "vf_preds") if key in extra
        ]
        numbers += [float(number) for part in outputs + state for number in np.ravel(part)]
    assert numbers
    return numbers


def difference(numbers, expected):
    assert len(numbers) == len(expected)
    return float(np.abs(np.subtract(numbers, expected)).max())


def play_in_worker(trainer):
    workers = trainer.remote_evaluators if RELEASE < (0, 7, 1) else trainer.workers.remote_workers()
    return ray.get(workers[0].apply.remote(lambda worker: play(worker.policy_map["default_policy"])))


def save_to(trainer, folder):
    os.makedirs(folder, exist_ok=True)
    saved = trainer.save(folder)
    return saved if isinstance(saved, str) else saved.checkpoint.path


def refuses_fewer_weights(policy):
    state = policy.get_state()
    if isinstance(state, np.ndarray):
        state = state[1:]
    else:
        weights = state.get("weights", state)
        del weights[next(iter(weights))]
    try:
        policy.set_state(state)
    except (ValueError, RuntimeError):
        return True
    return False


def listeners():
    """Return the addresses on which this process and Ray's listen."""
    found = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):  # it has ended
            found |= {one.laddr.ip for one in process.connections("tcp") if one.status == "LISTEN"}
    return sorted({address.replace("::ffff:", "").replace("::1", "127.0.0.1") for address in found})


def save(folder, framework):
    trainer = algorithm(framework)(config=config(framework, int(algorithm_name(framework) == "A2C")))
    trainer.train()
    checkpoint = os.path.relpath(save_to(trainer, folder), folder)
    with open(os.path.join(folder, "expected.json"), "w") as file:
        json.dump({"checkpoint": checkpoint, "numbers": play(trainer.get_policy())}, file)
    return {"listens": listeners(), "strict": refuses_fewer_weights(trainer.get_policy())}


def go_on(folder, framework):
    with open(os.path.join(folder, "expected.json")) as file:
        expected = json.load(file)
    trainer = algorithm(framework)(config=config(framework, 1))
    trainer.restore(os.path.normpath(os.path.join(folder, expected["checkpoint"])))
    report = {"restored": difference(play(trainer.get_policy()), expected["numbers"])}
    report["restored_in_worker"] = difference(play_in_worker(trainer), expected["numbers"])
    trainer.train()
    trained = play(trainer.get_policy())
    report["trained"] = difference(trained, expected["numbers"])
    with tempfile.TemporaryDirectory() as results:
        checkpoint = save_to(trainer, os.path.join(results, "saved"))
        trainer.train()
        trainer.restore(checkpoint)
        report["restored_again"] = difference(play(trainer.get_policy()), trained)
        report["listens"], report["strict"] = listeners(), refuses_fewer_weights(trainer.get_policy())
        trainer.stop()
        del trainer
        analysis = tune.run(
            algorithm_name(framework),
            config=config(framework, int(algorithm_name(framework) == "A2C")),
            stop={"training_iteration": 2},
            checkpoint_at_end=True,
            verbose=0,
            **{"local_dir" if RELEASE < (2, 7) else "storage_path": results},
        )
        (trial,) = getattr(analysis, "trials", analysis)
        has_saved = bool(glob.glob(os.path.join(results, "*", "*", "checkpoint_*")))
        report["tune"] = [trial.status, trial.last_result["training_iteration"], has_saved]
    return report


if __name__ == "__main__":
    step, folder = {"save": save, "continue": go_on}[sys.argv[1]], os.path.abspath(sys.argv[2])
    ray.init(num_cpus=4, object_store_memory=200 * 2**20)
    outcome = {framework: step(os.path.join(folder, framework), framework) for framework in sys.argv[3:]}
    ray.shutdown()
    print(json.dumps({"ray": ray.__version__, **outcome}))
