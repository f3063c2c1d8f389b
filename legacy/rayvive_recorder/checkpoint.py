"""What a checkpoint of the old API stack holds, read by its own Ray and not by rayvive."""

import copy
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from rayvive_recorder import spaces, unpickling

_CONFIG_FILES = ("params.pkl", "config.pkl")


class Spec(NamedTuple):
    """Of one policy. Each part is None where the files do not have it."""

    observation_space: Any = None
    action_space: Any = None
    config: Optional[Dict[str, Any]] = None


class Setup(NamedTuple):
    """What the training script set up on this stack. A part that is not sure can only confirm rayvive's."""

    config: Dict[str, Any]
    is_sure: bool
    env_spaces: Tuple[Any, Any] = (None, None)
    env_is_sure: bool = False

    def spec(self, policy_id: str) -> Spec:
        return _spec(_listed_policies(self.config).get(policy_id))

    def spaces(self, policy_id: str, told: List[Any]) -> List[Any]:
        """The policy's two spaces, or None for one that the script does not settle."""
        declared, of_env = self.spec(policy_id)[:2], map(_space, self.env_spaces)
        found = [
            (a, self.is_sure) if a is not None else (b, self.env_is_sure) for a, b in zip(declared, of_env)
        ]
        return [
            space
            if space is not None and (is_sure or spaces.to_json(space) == spaces.to_json(other))
            else None
            for (space, is_sure), other in zip(found, told)
        ]


class Checkpoint:
    """`files` are those that the reader chose, the trainer's state first."""

    def __init__(self, files: List[Path], policy_ids: List[str]) -> None:
        self.trainer = _read(files[0])
        worker = self.trainer.get("worker", self.trainer.get("evaluator", self.trainer))
        worker = (unpickling.loads(worker) if isinstance(worker, bytes) else worker) or {}
        self.filters = _by_id(worker.get("filters"))
        self.states = _by_id(worker.get("policy_states", worker.get("state")))
        if "policy_spec" in self.trainer:
            self.states[policy_ids[0]] = self.trainer
        for file in files:
            if file.stem == "policy_state":
                self.states[file.parent.name if len(policy_ids) > 1 else policy_ids[0]] = _read(file)

        configs = [self.trainer.get("config"), *(_read(f) for f in files if f.name in _CONFIG_FILES)]
        self.config = next((config for config in map(_as_dict, configs) if config), None)
        self._specs = _listed_policies(self.config or {}), _by_id(worker.get("policy_specs"))

    def spec(self, policy_id: str) -> Spec:
        """The spaces are the environment's, and the config is what overrides the trainer's."""
        state = self.states.get(policy_id)
        in_state = state.get("policy_spec") if isinstance(state, dict) else None
        found = [_spec(in_state), *(_spec(specs.get(policy_id)) for specs in self._specs)]
        return Spec(*(next((part for part in parts if part is not None), None) for parts in zip(*found)))


def _read(file: Path) -> Any:
    with file.open("rb") as content:
        if file.suffix in (".msgpck", ".msgpack"):
            from ray.rllib.utils.checkpoints import try_import_msgpack

            return try_import_msgpack(error=True).load(content)
        return unpickling.load(content)


def _listed_policies(config: Dict[str, Any]) -> Dict[str, Any]:
    multiagent = config.get("multiagent") or config
    return _by_id(multiagent.get("policies") or multiagent.get("policy_graphs"))


def _by_id(entries: Any) -> Dict[str, Any]:
    return {str(key): entry for key, entry in entries.items()} if isinstance(entries, dict) else {}


def _as_dict(config: Any) -> Optional[Dict[str, Any]]:
    config = config.to_dict() if hasattr(config, "to_dict") else config
    is_authors_own = isinstance(config, dict) and "model_params" in config  # Overcooked's config.pkl
    return config if isinstance(config, dict) and not is_authors_own else None


def _spec(spec: Any) -> Spec:
    if isinstance(spec, (list, tuple)) and len(spec) == 4:
        spec = dict(zip(Spec._fields, spec[1:]))
    spec = spec if isinstance(spec, dict) else getattr(spec, "__dict__", {})
    observation_space, action_space, config = map(spec.get, Spec._fields)
    return Spec(_space(observation_space), _space(action_space), _as_dict(config))


def _space(space: Any) -> Any:
    if isinstance(space, dict):
        from ray.rllib.utils.serialization import space_from_dict

        space = space_from_dict(copy.deepcopy(space))  # Ray 2.0 empties the dict
    space = getattr(space, "original_space", space)
    # Made anew, since another gym may have pickled it.
    return spaces.to_gym(spaces.to_json(space)) if isinstance(space, spaces.gym.Space) else None
