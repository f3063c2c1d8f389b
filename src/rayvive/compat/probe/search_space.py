"""The runs that a training script stands for: the trials of a Tune config, and the turns of a loop."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sized
from pathlib import Path
from types import FrameType
from typing import Any

from rayvive.checkpoint import ABSENT, KeyPath, same_setting, setting_at
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.config import Config
from rayvive.compat.tune import Domain
from rayvive.errors import MissingInformation
from rayvive.training_script import ACTING_KEYS

MAX_TRIALS = 64


def trials(config: Config, known: Config, is_trainer: bool) -> tuple[list[Config], tuple[str, ...]]:
    """Expand the search spaces in `config`, except those whose value `known` gives.

    Args:
        config: What Tune was given.
        known: The saved config, with the user's merged in.
        is_trainer: False for a training function, whose settings may all affect acting.

    Returns:
        The configs, and the training settings that were filled with an arbitrary value.

    Raises:
        MissingInformation: An acting setting is sampled, or there are too many trials to try.
    """
    config = config.own_settings() if isinstance(config, AlgorithmConfig) else config
    axes: dict[KeyPath, list[Any]] = {}
    undecided = []
    for place, space in _search_spaces(config):
        values = space.categories if isinstance(space, Domain) else list(space["grid_search"])
        affects_acting = place[0] in ACTING_KEYS
        if (value := setting_at(known, place)) is not ABSENT:
            axes[place] = [next((each for each in values or () if _is_saved_as(each, value)), value)]
        elif values and (affects_acting or not is_trainer or len(values) == 1):
            axes[place] = values
        elif affects_acting:
            raise _question([place])
        else:
            axes[place] = values[:1] if values else [space.lower]
            undecided.append(place[0])
    if math.prod(map(len, axes.values())) > MAX_TRIALS:
        raise _question([place for place, values in axes.items() if len(values) > 1])
    choices = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    return [_filled(config, chosen) for chosen in choices], tuple(dict.fromkeys(undecided))


def enclosing_loop(frame: FrameType, line: int) -> str | None:
    """Describe a `for` around `line` that may vary the settings, as a count or a seed does not."""
    for node in filter(lambda node: _spans(node, line), ast.walk(_source(frame))):
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
            target, values = ast.unparse(loop.target), ast.unparse(loop.iter)
            turns = (
                loop.iter.elts
                if isinstance(loop.iter, ast.List | ast.Tuple)
                else {**frame.f_globals, **frame.f_locals}.get(values)
            )
            is_single = isinstance(turns, Sized) and len(turns) == 1
            is_count = values.startswith("range(") and not any(
                isinstance(each, ast.Subscript) and ast.unparse(each.slice) == target
                for each in ast.walk(node)
            )
            if not (is_single or is_count or target.lower().endswith("seed")):
                return f"the loop `for {target} in {values}`"
    return None


def later_run(frame: FrameType, methods: Collection[str]) -> str | None:
    """Describe a further call of what `frame` is calling. A trainer's `methods` count on a new trainer."""
    position = inspect.getframeinfo(frame, context=0).positions
    end = position and (position.end_lineno, position.end_col_offset)
    later: list[Any] = []
    running = None
    for node in ast.walk(_source(frame)):  # from the outside in
        if not (isinstance(node, ast.Module) or _spans(node, frame.f_lineno)):
            continue
        if isinstance(node, ast.FunctionDef):
            later.clear()
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == end:
            running = _callee(node)
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and any(_spans(each, frame.f_lineno) for each in block):
                # A member around the line is left to its own turn, which takes only the running branch.
                others = (each for each in block if not _spans(each, frame.f_lineno) or _is_simple(each))
                later += [inner for each in others if isinstance(each, ast.AST) for inner in ast.walk(each)]
    after = [n for n in later if end and (getattr(n, "lineno", 0), getattr(n, "col_offset", 0)) >= end]
    stores = [node for node in after if isinstance(getattr(node, "ctx", None), ast.Store)]
    method = (running or "").rpartition(".")[2]
    for call in (node for node in after if isinstance(node, ast.Call)):
        owner, _, name = _callee(call).rpartition(".")
        is_new = owner.endswith("()") or any(
            ast.unparse(n) == owner and n.lineno <= call.lineno for n in stores
        )
        if (name == method and is_new) if method in (*methods, "fit") else _callee(call) == running:
            return f"which call of `{running}` is meant, as line {call.lineno} has another"
    return None


def _source(frame: FrameType) -> ast.Module:
    return ast.parse(Path(frame.f_code.co_filename).read_bytes())


def _spans(node: Any, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= node.end_lineno)


def _is_simple(node: ast.AST) -> bool:
    return not hasattr(node, "body")


def _callee(call: ast.Call) -> str:
    """Such as `tune.run` or `Tuner().fit`, whether it is called here or as a task."""
    return re.sub(r"\(.*\)", "()", ast.unparse(call.func)).replace(".options()", "").removesuffix(".remote")


def _is_saved_as(choice: Any, saved: Any) -> bool:
    name = getattr(choice, "__name__", None)
    return same_setting(choice, saved) or (name is not None and name == getattr(saved, "name", None))


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    return iter(
        value.items() if type(value) is dict else enumerate(value) if type(value) in (list, tuple) else ()
    )


def _search_spaces(value: Any, place: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, Domain) or (type(value) is dict and value.keys() == {"grid_search"}):
        yield place, value
    else:
        for key, member in _members(value):
            yield from _search_spaces(member, (*place, key))


def _filled(value: Any, chosen: Mapping[KeyPath, Any], place: KeyPath = ()) -> Any:
    if place in chosen:
        return chosen[place]
    if type(value) not in (dict, list, tuple):
        return value
    members = {key: _filled(member, chosen, (*place, key)) for key, member in _members(value)}
    return members if type(value) is dict else type(value)(members.values())


def _question(places: list[KeyPath]) -> MissingInformation:
    names = ", ".join(".".join(map(str, place)) for place in places)
    return MissingInformation(
        f"it searches over {names}, and no file says what this trial took. Pass that as config= (--config).",
        needs=["config"],
    )
