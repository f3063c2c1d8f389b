"""The layouts of a checkpoint, told apart by content and brought into one shape."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import (
    HEAD_BYTES,
    NO_MODULE,
    display_path,
    foreign_pickle_error,
    is_file,
    is_pickle,
    read_pickle,
    report_errors_for,
)
from rayvive.checkpoint.limits import OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.pickles.arrays import as_bytes
from rayvive.checkpoint.pickles.parser import entries, mapping, parse
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import REPLAY_BUFFER as REPLAY_BUFFER
from rayvive.checkpoint.saved import FineTuned, SavedModule, policy_id
from rayvive.checkpoint.search import (
    ALGORITHM_STATE,
    MARKER,
    POLICIES,
    POLICY_STATE,
    policy_folders,
    read_marker,
    state_file,
)
from rayvive.errors import RayviveError, printable
from rayvive.releases.history import Release

if TYPE_CHECKING:
    from rayvive.checkpoint.new_stack.modules import StoredModules

DEFAULT_POLICY = "default_policy"
_MSGPACK = ".msgpck"


@dataclass
class StoredPolicy:
    """The parts of one policy, still as parsed trees."""

    file: Path
    state: Any = None
    spec: Any = None
    filter: Any = None
    problem: RayviveError | None = None
    module: SavedModule | None = None
    fine_tuned: FineTuned | None = None


@dataclass
class Stored:
    """`trainer` and `worker` are the entries of the two outer dicts; either may be empty.

    The new API stack sets `release`, and lists its further `files`.
    """

    file: Path
    trainer: dict[Any, Any] = field(default_factory=dict)
    worker: dict[Any, Any] = field(default_factory=dict)
    policies: dict[str, StoredPolicy] = field(default_factory=dict)
    is_folder: bool = False
    release: Release | None = None
    files: list[Path] = field(default_factory=list)


def read_stored(checkpoint: Path, budget: ReadBudget) -> Stored:
    if checkpoint.suffix == _MSGPACK and is_file(checkpoint):
        checkpoint = checkpoint.parent
    if not checkpoint.is_dir() and checkpoint.suffix not in (".pkl", ".pt", ".json", ".msgpack"):
        stored = _read_file(checkpoint, budget)
    else:
        from rayvive.checkpoint.new_stack import modules  # the oldest agents start sooner without it

        if modules.is_new_stack(home := algorithm_folder(checkpoint)):
            return _with_modules(checkpoint, modules.read_modules(home, budget), budget)
        stored = (_read_folder if checkpoint.is_dir() else _read_file)(checkpoint, budget)
        for name, policy in stored.policies.items():
            with report_errors_for(policy.file):
                policy.module = modules.in_policy(name, policy.spec, ValueReader(budget))
    if not stored.policies:
        raise RayviveError(
            f"{display_path(stored.file)}: it holds no policy. From Ray 2.1, the folder `policies` must "
            "lie beside it. Copy the whole checkpoint again."
        )
    return stored


def _with_modules(checkpoint: Path, found: StoredModules, budget: ReadBudget) -> Stored:
    if policy_folders(found.home):  # up to Ray 2.37, an old Policy could hold each module
        stored = _read_folder(
            checkpoint if algorithm_folder(checkpoint) != checkpoint else found.home, budget
        )
    else:
        stored = Stored(found.home, found.algorithm, is_folder=True)
        stored.policies = {name: StoredPolicy(found.home) for name in found.modules}
    for name, policy in stored.policies.items():
        if isinstance(module := found.modules.get(name), RayviveError):
            policy.problem = module
        elif isinstance(module, FineTuned):
            policy.fine_tuned, policy.problem = module, found.problem
        else:
            policy.module, policy.problem = module, policy.problem or found.problem
    stored.release, stored.files = found.release, found.files
    return stored


def _state_file(folder: Path, name: str) -> Path:
    """Or what RLlib's `convert_to_msgpack_checkpoint` wrote in its place."""
    packed = (folder / name).with_suffix(_MSGPACK)
    return packed if is_file(packed) and not is_file(folder / name) else state_file(folder, name)


def _read_tree(path: Path, budget: ReadBudget) -> Any:
    if path.suffix != _MSGPACK:
        return read_pickle(path, limits.MAX_CHECKPOINT_BYTES, budget, last_key=REPLAY_BUFFER)
    from rayvive.checkpoint.new_stack.components import read_msgpack

    return read_msgpack(path, budget)


def _read_file(path: Path, budget: ReadBudget) -> Stored:
    with report_errors_for(path):
        tree = _read_tree(path, budget)
        outer = mapping(tree) or {}
        if "weights" in outer and "filter" in outer:  # ES and ARS have no worker
            return Stored(
                path,
                outer,
                policies={DEFAULT_POLICY: StoredPolicy(path, outer["weights"], None, outer["filter"])},
            )
        if "weights" in outer and "policy_spec" in outer:
            name = policy_id(entries(outer, "policy_spec", "config").get("__policy_id")) or DEFAULT_POLICY
            return Stored(path, policies={name: StoredPolicy(path, outer, outer["policy_spec"])})
        if "filters" in outer and "state" in outer:  # a worker's state, saved on its own
            outer = {"worker": outer}
        if "env_runner" in outer or "learner_group" in outer:
            raise Unreadable(*NO_MODULE)
        worker = _worker(outer.get("worker", outer.get("evaluator")), budget)
        if worker.keys().isdisjoint(("state", "policy_states", "policy_ids")):
            raise foreign_pickle_error(tree)
        return Stored(path, outer, worker, _policies_of_worker(path, worker))


def _worker(node: Any, budget: ReadBudget) -> dict[Any, Any]:
    """Up to Ray 2.0, the worker's state is a second pickle inside the first."""
    content = as_bytes(node, budget)
    if content is not None and is_pickle(bytes(content[:HEAD_BYTES])):
        node = parse(content, budget)
    return entries(node)


def _policies_of_worker(path: Path, worker: dict[Any, Any]) -> dict[str, StoredPolicy]:
    states = entries(worker.get("policy_states", worker.get("state")))
    _check_count(len(states))
    policies = {}
    for key, state in states.items():
        if (name := policy_id(key)) is None or name in policies:
            raise Unreadable("it is damaged: a policy's id is empty, too long, repeated or not text")
        spec = entries(worker, "policy_specs").get(key, entries(state).get("policy_spec"))
        policies[name] = StoredPolicy(path, state, spec, entries(worker, "filters").get(key))
    return policies


def _check_count(count: int) -> None:
    if count > limits.MAX_POLICIES:
        raise OverLimit(f"it has more than {limits.MAX_POLICIES:,} policies")


def _read_folder(folder: Path, budget: ReadBudget) -> Stored:
    is_one_policy = is_file(_state_file(folder, POLICY_STATE)) and not policy_folders(folder)
    home = algorithm_folder(folder)
    with report_errors_for(folder):
        folders = [folder] if is_one_policy else policy_folders(folder)
        _check_count(len(folders))
    state_file = _state_file(home, ALGORITHM_STATE)
    stored = _read_file(state_file, budget) if state_file.exists() else Stored(folder)
    stored.is_folder = True
    listed = stored.worker.get("policy_ids")
    if listed is None:
        with suppress(RayviveError):
            listed = read_marker(home / MARKER).get("policy_ids")
    expected = (
        [name for key in listed[: limits.MAX_POLICIES] if (name := policy_id(key))]
        if isinstance(listed, list)
        else []
    )
    filters = {policy_id(key): node for key, node in entries(stored.worker, "filters").items()}

    for policy_folder in folders:
        name, policy = _read_policy_folder(policy_folder, expected, budget)
        policy.filter = filters.get(name)
        stored.policies[printable(policy_folder.name) if name in stored.policies else name] = policy
    for name in [] if is_one_policy else expected:
        problem = RayviveError(
            f"{display_path(folder)}: the folder policies/{name} is missing. Copy the whole checkpoint "
            "again; a policy that was not trained may never have been saved."
        )
        stored.policies.setdefault(name, StoredPolicy(folder, problem=problem))
    return stored


def algorithm_folder(checkpoint: Path) -> Path:
    """The whole checkpoint's folder, where `checkpoint` is the folder of one of its policies."""
    parent = checkpoint.resolve().parent
    if parent.name != POLICIES:
        return checkpoint
    return parent.parent if is_file(_state_file(parent.parent, ALGORITHM_STATE)) else checkpoint


def _read_policy_folder(folder: Path, expected: list[str], budget: ReadBudget) -> tuple[str, StoredPolicy]:
    name = printable(folder.resolve().name if folder.name in ("", "..") else folder.name)
    path = _state_file(folder, POLICY_STATE)
    try:
        with report_errors_for(path):
            tree = _read_tree(path, budget)
            state = entries(tree)
            if "weights" not in state:
                raise foreign_pickle_error(tree)
    except RayviveError as problem:
        return name, StoredPolicy(path, problem=problem)
    own_name = policy_id(entries(state, "policy_spec", "config").get("__policy_id"))
    if name not in expected and (own_name in expected or folder.resolve().parent.name != POLICIES):
        name = own_name or DEFAULT_POLICY  # the folder was renamed, or exported on its own
    return name, StoredPolicy(path, state, state.get("policy_spec"))
