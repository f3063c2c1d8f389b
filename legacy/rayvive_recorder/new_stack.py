"""Playing an agent of the new API stack: each module behind its saved connectors, in Ray's own env runner.

An algorithm is not restored whole: its config holds its author's functions, which cannot run here. A module
of several therefore plays as a single agent, behind the connectors and the filter of the agent that it fits.
"""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from pydoc import locate
from types import SimpleNamespace
from typing import Any, Dict, List, Optional, Tuple
from unittest import mock

import numpy as np
import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.rl_module import rl_module
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rayvive_recorder import release, unpickling
from rayvive_recorder.failures import Refusal
from rayvive_recorder.games import DEFAULT_POLICY, Enough, Game, environment
from rayvive_recorder.spaces import gym

_CONSTRUCTION = "class_and_ctor_args.pkl"
_DESCRIPTION = "rl_module_metadata.json"
_HOLDERS = ("learner_group/learner/rl_module", "learner/module_state", "learner/rl_module", "rl_module", ".")
_RUNNERS = ("env_runner", ".", "eval_env_runner")
_TO_MODULE = "env_to_module_connector"
_SCALING = ("normalize_actions", "clip_actions")
_FILTER = "MeanStdFilter"

Connectors = List[Tuple[type, Dict[str, Any]]]


def play(job: Dict[str, Any], games: Dict[str, Game]) -> None:
    checkpoint = Path(job["checkpoint"])
    for module_id, game in games.items():
        with unpickling.guarded():
            module = _restore(_module_folder(checkpoint, module_id))
        module.eval()  # early releases left dropout on, which no recording could match
        with suppress(Enough):
            _sample(module, checkpoint, module_id, job["policies"][module_id]["config"], game)


def _load(path: Path) -> Any:
    if path.with_suffix(".msgpack").exists():
        from ray.rllib.utils.checkpoints import try_import_msgpack

        return try_import_msgpack(error=True).loads(
            path.with_suffix(".msgpack").read_bytes(), strict_map_key=False
        )
    return unpickling.loads(path.read_bytes())


def _module_folder(checkpoint: Path, module_id: str) -> Path:
    folders = [checkpoint / holder / module_id for holder in _HOLDERS]
    return next((folder for folder in folders if folder.is_dir()), checkpoint)


def _restore(folder: Path) -> Any:
    if (folder / _DESCRIPTION).exists():
        spec = json.loads((folder / _DESCRIPTION).read_text())["module_spec_dict"]
        names = spec["module_class"], spec["module_config"]["catalog_class_path"] or "ray.rllib."
        if not all(name.startswith("ray.rllib.") for name in names):
            raise Refusal("A custom module that was saved before Ray 2.33 cannot be recorded.")
        # Some releases saved NumPy arrays, which torch by now refuses unless it is given an unpickler.
        guard = SimpleNamespace(Unpickler=unpickling._Unpickler, load=unpickling.load, __name__="guard")
        with mock.patch("torch.load", partial(torch.load, weights_only=False, pickle_module=guard)):
            return rl_module.RLModule.from_checkpoint(folder)
    saved, text = _load(folder / _CONSTRUCTION), (folder / _CONSTRUCTION).read_bytes()
    arguments, keywords = saved["ctor_args_and_kwargs"]
    if saved["class"] is unpickling.Inert:
        saved["class"] = _own_class(rl_module.RLModule, text)
    for fields in (keywords, *map(vars, arguments)):
        if fields.get("catalog_class") is unpickling.Inert:
            fields["catalog_class"] = _own_class(Catalog, text)
    keywords.pop("learner_only", None)  # saved, but never passed in training, so a class need not take it
    module = saved["class"](*(() if keywords else arguments), **keywords)
    module.restore_from_path(folder)
    return module


def _own_class(base: type, saved: bytes) -> type:
    """The model file's subclass of `base` that the pickle `saved` names."""
    classes = [base]
    for each in classes:
        classes.extend(each.__subclasses__())
    named = [c for c in classes if not c.__module__.startswith("ray.") and c.__name__.encode() in saved]
    if not named:
        raise Refusal(f"The agent has a {base.__name__} of its own. Name its file with --model-file.")
    named.reverse()  # of two with one name, the model file's own was defined last
    return max(named, key=lambda each: (len(each.__mro__), len(each.__name__)))


def _saved_config(checkpoint: Path) -> Dict[str, Any]:
    if not any(checkpoint.glob("algorithm_state.*")):
        return {}
    if (checkpoint / _CONSTRUCTION).exists():
        config = _load(checkpoint / _CONSTRUCTION)["ctor_args_and_kwargs"][0][0]
    else:
        config = _load(checkpoint / "algorithm_state.pkl")["config"]
    if config is unpickling.Inert:  # a class of the author's; what rayvive read of it is used instead
        return {}
    return config if isinstance(config, dict) else vars(config)


def _saved_connectors(folder: Optional[Path]) -> Tuple[Connectors, Any]:
    """Also the observation space that they were given."""
    arguments, keywords = _load(folder / _CONSTRUCTION)["ctor_args_and_kwargs"] if folder else ([None], {})
    listed = [(kind, settings) for kind, _, settings in keywords.get("connectors", ())]
    if unpickling.holds_inert([kind for kind, _ in listed]):
        raise Refusal("The agent has a connector of its author's own.")
    # From the last of these on, they are those that RLlib appends itself.
    ends = [i for i, (kind, _) in enumerate(listed) if kind.__name__ == "AddObservationsFromEpisodesToBatch"]
    return listed[: max(ends, default=0)], arguments[0]


def named_connectors(listed: List[Tuple[str, Dict[str, Any]]]) -> Connectors:
    """RLlib's own, each given by its dotted name under the package `env_to_module`."""
    return [(locate(f"ray.rllib.connectors.env_to_module.{name}"), settings) for name, settings in listed]


def _for_agent(listed: Connectors, agent: Any) -> List[Any]:
    """As a single agent needs them."""
    connectors = []
    for kind, settings in listed:
        if agent in (settings.get("agent_ids") or [agent]):
            dropped = ("multi_agent", "agent_ids", "input_observation_space", "input_action_space")
            settings = {key: value for key, value in settings.items() if key not in dropped}
            still = {"update_stats": False} if getattr(kind, "__name__", "") == _FILTER else {}
            connectors.append(kind(**{**settings, **still}))
    return connectors


def _agent(spaces: Any, module_id: str, given: Dict[str, Any], game: Game) -> Any:
    if spaces == game.observation_space or not isinstance(spaces, gym.spaces.Dict):
        return None
    fitting = [agent for agent, space in spaces.items() if space == game.observation_space]
    default = module_id if module_id in fitting else next(iter(fitting), None)
    return given.get("agent_of_module", {}).get(module_id, default)


def _sample(module: Any, checkpoint: Path, module_id: str, given: Dict[str, Any], game: Game) -> None:
    """Before Ray 2.39 no file lists the connectors, so they come from `given["connectors"]`."""
    saved = _saved_config(checkpoint)
    folders = (checkpoint / runner / _TO_MODULE for runner in _RUNNERS)
    folder = next((each for each in folders if each.is_dir()), None)
    is_listed = release.version() >= (2, 39)
    listed, spaces = _saved_connectors(folder)
    if not is_listed:
        listed = named_connectors(given.get("connectors", []))
        if folder and (folder / _FILTER).is_dir() and _FILTER not in str(listed):
            raise Refusal(f"Its folder has a {_FILTER} that rayvive did not read. Report this as a bug.")
    agent = _agent(spaces, module_id, given, game)

    config = new_stack_config(PPOConfig(), lambda *arguments, **keywords: _for_agent(listed, agent))
    # A class needs no registry, which would need a running Ray.
    maker = type("Game", (gym.Env,), {"__new__": lambda *_: environment({DEFAULT_POLICY: game})})
    config.environment(maker, **{key: saved.get(key, given.get(key, config[key])) for key in _SCALING})
    spec = getattr(rl_module, "RLModuleSpec", None) or rl_module.SingleAgentRLModuleSpec
    with mock.patch.object(spec, "build", lambda _: module):
        runner = SingleAgentEnvRunner(config=config)
    for connector in runner._env_to_module.connectors:
        if type(connector).__name__ == _FILTER:
            connector.get_state()  # makes its filters
            connector.set_state({None: _load(folder / _FILTER / "state.pkl")[agent]})
    _tap(runner, module, game)
    homes = ("core.distribution.torch.torch_distribution", "models.torch.torch_distributions")
    home = next(filter(None, (locate(f"ray.rllib.{name}") for name in homes)))

    def greedy_choices(self: Any) -> Any:  # early releases gave a list, which their own runner failed on
        return home.TorchDeterministic(torch.stack([c.to_deterministic().sample() for c in self._cats], -1))

    with mock.patch.object(home.TorchMultiCategorical, "to_deterministic", greedy_choices):
        runner.sample(num_timesteps=2**20, explore=False)


def new_stack_config(config: Any, connectors: Any) -> Any:
    """`config` on the new API stack with one local runner, as this release spells that."""
    config.framework("torch")
    if hasattr(config, "enable_env_runner_and_connector_v2"):
        config.enable_rl_module_and_learner = config.enable_env_runner_and_connector_v2 = True
    else:
        config._enable_new_api_stack, config.env_runner_cls = True, SingleAgentEnvRunner
        config.model["uses_new_env_runners"] = True
    config.exploration_config = {}
    config.num_env_runners = config.num_learners = 0
    vars(config).update({"num_rollout_workers": 0} if release.version() < (2, 20) else {})
    config._env_to_module_connector = connectors
    return config


def _tap(runner: Any, module: Any, game: Game) -> None:
    """Note what the module gave, and the action that the connectors made of it."""
    forward, to_env, seen = module.forward_inference, runner._module_to_env, {}

    def forward_inference(batch: Any, **keywords: Any) -> Any:
        outputs = forward(batch, **keywords)
        with torch.no_grad():
            logits = outputs.get("action_dist_inputs")
            seen["logits"] = _q_values(module, batch) if logits is None else logits
            seen["value"] = _value(module, batch)
        seen["state"] = [
            part[0].detach().numpy().copy() for part in tree.flatten(outputs.get("state_out", []))
        ]
        return outputs

    def choose(**keywords: Any) -> Any:
        chosen = to_env(**keywords)
        logits, value = (
            None if x is None else x.detach().numpy().ravel() for x in (seen["logits"], seen["value"])
        )
        actions = chosen["actions"]
        action = (
            actions[0] if isinstance(actions, list) else tree.map_structure(lambda rows: rows[0], actions)
        )
        game.note(action, logits, value if value is None else value[0], list(map(np.array, seen["state"])))
        return chosen

    module.forward_inference, runner._module_to_env = forward_inference, choose


def _q_values(module: Any, batch: Any) -> Any:
    compute = getattr(module, "compute_q_values", None) or getattr(module, "_qf", None)
    return compute and compute(batch)["qf_preds"]


def _value(module: Any, batch: Any) -> Any:
    if getattr(module, "inference_only", False):
        return None
    if hasattr(module, "compute_values"):
        return module.compute_values(batch)
    return (
        module._forward_train(batch)["vf_preds"] if hasattr(module, "vf") and hasattr(module, "pi") else None
    )
