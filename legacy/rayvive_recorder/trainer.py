"""The old release's own trainer, in one process, with the checkpoint restored into it."""

import importlib
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Dict
from unittest import mock

from ray.tune.registry import register_env
from rayvive_legacy.names import rename
from rayvive_legacy.patches import named_weights

from rayvive_recorder import release, unpickling
from rayvive_recorder.checkpoint import Checkpoint
from rayvive_recorder.failures import Refusal
from rayvive_recorder.games import DEFAULT_POLICY, Game, environment
from rayvive_recorder.settings import Config

EVOLUTION = ("ARS", "ES")

# These need remote workers. Each acts with the policy of one that does not.
_LOCAL_TWINS = {"A3C": "A2C", "APEX": "DQN", "APEX_DDPG": "DDPG", "DDPPO": "PPO"}
# Set where the release has them. Only `explore` changes what a policy does.
_ALONE = {
    "disable_env_checking": True,
    "eager_tracing": False,
    "evaluation_interval": None,
    "explore": False,
    "horizon": None,
    "num_aggregation_workers": 0,
    "num_env_runners": 0,
    "num_envs_per_env_runner": 1,
    "num_envs_per_worker": 1,
    "num_gpus": 0,
    "num_gpus_per_worker": 0,
    "num_multi_gpu_tower_stacks": 1,
    "num_workers": 0,
    "remote_worker_envs": False,
    "sample_async": False,
    "simple_optimizer": True,
}
# What only training reads. The spec has been used already, and would switch exploration on again.
_NOT_RESTORED = ("_exploration_state", "_optimizer_variables", "policy_spec")


def algorithm_class(name: str) -> Any:
    """Not through Tune's registry, which imports every algorithm and so needs every framework."""
    if release.version() >= (2, 0):
        return importlib.import_module("ray.rllib.algorithms.registry").ALGORITHMS[name]()[0]
    registry = importlib.import_module("ray.rllib.agents.registry")
    return (getattr(registry, "get_trainer_class", None) or registry.get_agent_class)(name)


def default_config(trainer_class: Any) -> Config:
    defaults = trainer_class.get_default_config() if hasattr(trainer_class, "get_default_config") else None
    defaults = defaults or trainer_class._default_config
    return defaults if isinstance(defaults, dict) else defaults.to_dict()


def build(
    job: Dict[str, Any], shared: Config, overrides: Dict[str, Config], games: Dict[str, Game], logs: Path
) -> Any:
    """All policies are in one trainer, since Keras numbers unnamed layers across them."""
    trainer_class = algorithm_class(_LOCAL_TWINS.get(job["algorithm"], job["algorithm"]))
    known = default_config(trainer_class)
    framework = {"framework": job["framework"], "use_pytorch": job["framework"] == "torch"}
    if shared.get("use_pytorch") in (None, -1) and "framework" in known:
        del framework["use_pytorch"]
    config = {key: value for key, value in {**framework, **shared, **_ALONE}.items() if key in known}

    if "num_data_loader_buffers" in known:  # one, until it was deprecated and any value became an error
        config["num_data_loader_buffers"] = known["num_data_loader_buffers"]
    if "Episode" in str(known.get("replay_buffer_config")):  # the default is the new API stack's
        config["replay_buffer_config"] = {"type": "MultiAgentPrioritizedReplayBuffer", "capacity": 100}

    with buildable(trainer_class) as stack:
        # IMPALA and APPO put their weights in the object store, for workers that there are none of.
        stack.enter_context(mock.patch("ray.put"))
        stack.enter_context(mock.patch("ray.get_gpu_ids", list))  # Ray 0.6 asks a cluster that is not running
        if job["algorithm"] == "IMPALA" and release.version() < (0, 6, 6):  # it insists on workers
            stack.enter_context(mock.patch("ray.rllib.optimizers.AsyncSamplesOptimizer._init"))
        if job["algorithm"] in EVOLUTION:
            config["num_workers"] = 1
            stack.enter_context(_without_workers(trainer_class))
            stack.enter_context(mock.patch("ray.get"))
        else:
            policies = {
                policy_id: (
                    getattr(trainer_class, "_policy_graph", None),  # Ray 0.6 has no default
                    game.observation_space,
                    game.action_space,
                    {k: v for k, v in overrides[policy_id].items() if k in known and k not in _ALONE},
                )
                for policy_id, game in games.items()
            }
            config["multiagent"] = {
                "policy_graphs" if "policy_graphs" in known.get("multiagent", ()) else "policies": policies,
                "policy_mapping_fn": lambda agent, *_, **__: agent if agent in policies else DEFAULT_POLICY,
            }
        _GAMES[:] = [games]
        register_env("recorded", _make_environment)
        if hasattr(trainer_class, "_setup_logdir"):  # in the releases that take no `logger_creator`
            stack.enter_context(mock.patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(logs)))
            return trainer_class(env="recorded", config=config)
        return trainer_class(
            env="recorded", config=config, logger_creator=lambda _: mock.Mock(logdir=str(logs))
        )


def buildable(trainer_class: Any) -> ExitStack:
    """Round two faults that keep later releases from building a trainer. Neither touches what it computes."""
    stack, torch = ExitStack(), sys.modules.get("torch")
    if release.version() >= (2, 38):  # DQN fails on the buffer's class, which it has just looked up itself
        stack.enter_context(
            mock.patch.object(trainer_class, "_create_local_replay_buffer_if_necessary", lambda *_: None)
        )
    if torch and release.version() >= (2, 6):  # their torch is newer than they are, and takes no int64
        build_lstm = torch.nn.LSTM.__init__

        def with_plain_size(self: Any, input_size: Any, *arguments: Any, **options: Any) -> None:
            build_lstm(self, int(input_size), *arguments, **options)

        stack.enter_context(mock.patch.object(torch.nn.LSTM, "__init__", with_plain_size))
    return stack


# Ray pickles the function that makes an environment, and the games must not be copied.
_GAMES = []


def _make_environment(env_config: Any) -> Any:
    return environment(_GAMES[0])


def _without_workers(trainer_class: Any) -> Any:
    """ES and ARS insist on remote workers, which only training uses."""
    module = sys.modules[trainer_class.__module__]
    names = ("FilterManager", "SharedNoiseTable", "Worker", "WorkerSet", "create_shared_noise")
    return mock.patch.multiple(module, **{name: mock.MagicMock() for name in names if hasattr(module, name)})


def local_worker(trainer: Any) -> Any:
    for name in ("local_evaluator", "env_runner"):
        if getattr(trainer, name, None) is not None:
            return getattr(trainer, name)
    return trainer.workers.local_worker()


def restore(trainer: Any, algorithm: str, checkpoint: Checkpoint, games: Dict[str, Game]) -> None:
    """Through Ray's own `set_state`. `trainer.restore` would also want the author's optimizer and workers."""
    if algorithm in EVOLUTION:
        with _without_workers(type(trainer)):
            trainer.__setstate__(checkpoint.trainer)
        return
    worker = local_worker(trainer)
    for policy_id in games:
        policy, state = worker.policy_map[policy_id], checkpoint.states[policy_id]
        if isinstance(state, dict):
            state = {key: value for key, value in state.items() if key not in _NOT_RESTORED}
            _forget_running_episodes(state.get("connector_configs") or {})
        if unpickling.holds_inert(state.get("weights", state) if isinstance(state, dict) else state):
            raise Refusal("Its weights are not arrays, so restoring them would run code that the file names.")
        with unpickling.guarded(), _setting_every_variable(policy):
            policy.set_state(state)
        if policy_id in checkpoint.filters:
            worker.filters[policy_id] = checkpoint.filters[policy_id]


def _forget_running_episodes(connectors: Dict[str, Any]) -> None:
    """A connector saved the last step of training's episodes, and would feed it into our first."""
    pipeline = connectors["agent"][1] if "agent" in connectors else []
    pipeline[:] = [(name, None if name == "StateBufferConnector" else state) for name, state in pipeline]


def _setting_every_variable(policy: Any) -> Any:
    """In graph mode, Ray skips a weight whose name it does not know, and reports success."""
    variables = getattr(policy, "_variables", None)
    if not hasattr(variables, "assignment_nodes"):
        return ExitStack()
    set_weights = type(variables).set_weights

    def set_all(self: Any, weights: Any) -> None:
        is_unnamed = isinstance(weights, list)
        named = (
            named_weights(policy, weights) if is_unnamed else rename(weights, self.variables, complete=True)
        )
        set_weights(self, named)

    return mock.patch.object(type(variables), "set_weights", set_all)


def framework_of(config: Any) -> str:
    older_name = (
        "torch" if config.get("use_pytorch") is True else "tfe" if config.get("eager") is True else "tf"
    )
    return config.get("framework") or older_name
