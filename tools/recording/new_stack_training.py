"""Makes an agent of the new API stack: built by its algorithm, with noise in place of training.

Besides the algorithm's settings, a case's `config` may have `model`, `connectors`, `agent_of_module`
and the dotted name of a `module_class`.
Its `saved_as` may be "module" (one module's folder alone) or "msgpack".
"""

import shutil
import sys
from pydoc import locate

import torch
from environments import RandomMultiAgentEnv
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.core.rl_module import rl_module
from ray.tune.registry import register_env
from rayvive_recorder.new_stack import named_connectors, new_stack_config
from rayvive_recorder.spaces import gym, to_gym
from training import ENV_NAME

_OURS = ("model", "connectors", "agent_of_module", "module_class")
# What acting does not read. The folders of a repository are seldom whole either.
_LEFT_OUT = ("learner/optimizer_state", "learner_group/learner/state.*", "learner_group/*.pkl")
_LEFT_OUT += ("learner_group/learner/class_*", "env_runner/class_*")


class _SpacedEnv(RandomMultiAgentEnv):
    def __init__(self, policies):
        super().__init__(policies)
        self.agents, self.possible_agents = list(policies), list(policies)
        for role in ("observation_space", "action_space"):
            spaces = {name: getattr(env, role) for name, env in self.members.items()}
            setattr(self, f"{role}s", spaces)
            setattr(self, role, gym.spaces.Dict(spaces))


def _factory(listed):
    """A function as users write it, which names the classes."""
    connectors = named_connectors(listed)
    return lambda env, spaces=None, device=None: [kind(**settings) for kind, settings in connectors]


def _config(case):
    listed = case.config.get("connectors")
    config = new_stack_config(ALGORITHMS[case.algorithm]()[1], listed and _factory(listed))
    config.environment(case.env or ENV_NAME).debugging(log_level="ERROR")
    vars(config).update({key: value for key, value in case.config.items() if key not in _OURS})
    model = case.config.get("model", {})
    if case.version >= (2, 38):
        config.rl_module(model_config=model)
    elif case.version >= (2, 11):
        config.rl_module(model_config_dict={**model, "uses_new_env_runners": True})
    else:
        config.model.update(model)
    if "module_class" in case.config:
        spec = rl_module.RLModuleSpec(locate(case.config["module_class"]), model_config=model)
        config.rl_module(rl_module_spec=spec)
    if case.algorithm in ("DQN", "SAC") and "Episode" not in str(config.replay_buffer_config["type"]):
        config.replay_buffer_config = {
            "type": "PrioritizedEpisodeReplayBuffer",
            "capacity": 99,
            "alpha": 1,
            "beta": 1,
        }
    if case.policies:
        agents = {case.config.get("agent_of_module", {}).get(name, name): name for name in case.policies}
        members = {agent: case.policies[name] for agent, name in agents.items()}
        register_env(ENV_NAME, lambda _: _SpacedEnv(members))
        config.multi_agent(
            policies=set(case.policies), policy_mapping_fn=lambda agent, *_, **__: agents[agent]
        )
    if any(policy.config for policy in case.policies.values()):
        specs = {name: _own_spec(case, **policy.config) for name, policy in case.policies.items()}
        from ray.rllib.core.rl_module import multi_rl_module

        field = "module_specs" if case.ray == "2.37.0" else "rl_module_specs"
        config.rl_module(rl_module_spec=multi_rl_module.MultiRLModuleSpec(**{field: specs}))
    return config


def _own_spec(case, model, **names):
    """`names` are those of the model file's `module_class` and `catalog_class`, or None."""
    classes = {role: name and getattr(sys.modules["models"], name) for role, name in names.items()}
    if case.version < (2, 38):
        return rl_module.RLModuleSpec(model_config_dict={**model, "uses_new_env_runners": True}, **classes)
    return rl_module.RLModuleSpec(model_config=model, **classes)


def _perturb(module, case, rng):
    for weight in module.parameters():
        scale = case.noise * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3)
        weight.data += torch.as_tensor(scale * rng.standard_normal(weight.shape), dtype=weight.dtype)


def _save_module(case, config, checkpoint, rng):
    spec = config.get_default_rl_module_spec()
    spec.observation_space, spec.action_space = to_gym(case.observation_space), to_gym(case.action_space)
    setattr(spec, "model_config" if case.version >= (2, 38) else "model_config_dict", config.model_config)
    module = spec.build()
    _perturb(module, case, rng)
    (module.save_to_path if case.version >= (2, 33) else module.save_to_checkpoint)(checkpoint)


def make(case, folder, rng):
    config, checkpoint = _config(case), folder / "checkpoint_000001"
    checkpoint.mkdir(parents=True)
    if case.saved_as == "module":
        _save_module(case, config, checkpoint, rng)
        return checkpoint
    algorithm = config.algo_class(config=config)
    try:
        for module in algorithm.learner_group._learner.module._rl_modules.values():
            _perturb(module, case, rng)
        if "MeanStdFilter" in str(case.config):
            algorithm.env_runner.sample(num_timesteps=40)
        if case.saved_as == "msgpack":
            algorithm.save_to_path(checkpoint, use_msgpack=True)
        else:
            algorithm.save_checkpoint(str(checkpoint))
    finally:
        algorithm.stop()
    for path in [path for pattern in _LEFT_OUT for path in checkpoint.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return checkpoint
