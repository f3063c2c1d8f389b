"""Strict matching of a network's weights with the saved ones."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from rayvive.checkpoint.saved import FLAT_VECTOR, SavedPolicy
from rayvive.errors import MissingInformation
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import Array, StepGraph

Shape = tuple[int, ...]

_UNBOUND = np.empty(0, dtype=np.float32)
# Keras 2.4 and later put a recurrent layer's weights under its cell.
_KERAS_CELL = re.compile(r"(?<!rnn)/lstm_cell(_\d+)?/")


class WeightMismatch(MissingInformation):
    """The saved weights are not those of the network that the config and the spaces describe.

    Of several failed attempts, that of the highest `fit` is reported. It counts the weights that did match,
    or grows as a flat vector's length comes nearer.
    """

    fit = 0.0


class WeightStore:
    """Matches the weights that a network declares with the saved ones. `bind` fills them in, or refuses.

    Names leave out TensorFlow's leading policy id. Where the checkpoint has no names, position decides:

    - a list holds every declared weight, in the order of declaration unless `arrange` changes it;
    - a flat vector holds, in that order, those that the graph reads or that `keep` names.
    """

    def __init__(self, saved: SavedPolicy, builder: GraphBuilder, has_policy_scope: bool) -> None:
        self.layout = saved.weight_layout
        self._saved = saved
        self._builder = builder
        self._names = _short_names(saved, has_policy_scope) if self.layout == "named" else {}
        self._declared: dict[str, Shape] = {}
        self._layer_uses: Counter[str] = Counter()
        self._claimed: set[str] = set()
        self._ignored: list[str] = []
        self._kept: list[str] = []
        self._tests: dict[str, Callable[[float], bool]] = {}
        self._rest_is_unused = False
        self._requires_unread = False
        self.is_doubtful = False

    def take(self, name: str, shape: Sequence[int]) -> str:
        """Declare a weight; returns its value in the graph. One that the graph never reads may be absent."""
        self._declared[name] = tuple(shape)
        return self._builder.weight(name, _UNBOUND)

    def unused(
        self, name: str, shape: Sequence[int] = (), is_possible: Callable[[float], bool] | None = None
    ) -> None:
        """Declare a weight that is saved and that acting does not read, such as a loss coefficient.

        If its first number in a flat vector fails `is_possible`, this reading of the vector `is_doubtful`.
        """
        if is_possible is not None:
            self._tests[name] = is_possible
        self._declared[name] = tuple(shape)
        self.keep(re.escape(name))

    def require_unread(self) -> None:
        """Require a checkpoint with names to hold even the declared weights that the graph does not read."""
        self._requires_unread = True

    def keep(self, pattern: str) -> None:
        """Expect the matching declared weights in a flat vector, even if the graph does not read them."""
        self._kept.append(pattern)

    def ignore(self, pattern: str) -> None:
        """Mark as unused the saved weights whose whole name matches."""
        self._ignored.append(pattern)

    def ignore_rest(self) -> None:
        """Mark as unused whatever a list or a flat vector holds after the declared weights."""
        self._rest_is_unused = True

    def claim(self, names: Iterable[str]) -> None:
        """Mark saved weights, by their full names, as used by something else, such as a traced model."""
        self._claimed.update(names)

    def unclaimed(self) -> dict[str, Array]:
        """Return the saved weights that nothing has claimed, by full name."""
        return {name: array for name, array in self._saved.weights.items() if name not in self._claimed}

    def declared(self) -> dict[str, Shape]:
        """Return the shape of each weight that is declared so far, in order."""
        return dict(self._declared)

    def declared_size(self) -> int:
        """Return the total size of the weights declared so far."""
        return sum(map(math.prod, self._declared.values()))

    def arrange(self, layers: Iterable[str]) -> None:
        """Move these layers' weights (or these weights) behind all others, in this order."""
        for layer in layers:
            for name in [n for n in self._declared if n == layer or n.rpartition("/")[0] == layer]:
                self._declared[name] = self._declared.pop(name)

    def find(self, pattern: str) -> list[str]:
        """Return the saved names that match wholly; none where the checkpoint has no names."""
        return [name for name in self._names if re.fullmatch(pattern, name)]

    def first_unused(self, pattern: str) -> str | None:
        """Return the first saved name that matches and that nothing has taken yet."""
        matching = (name for name in self.find(pattern) if name not in self._declared)
        return next((name for name in matching if self._names[name] not in self._claimed), None)

    def check_layer_size(self, numbers: int, what: str) -> None:
        """Refuse, before memory is taken for it, a layer that is larger than all the saved weights."""
        if numbers > sum(array.size for array in self._saved.weights.values()):
            raise self.mismatch(f"there are too few weights for {what}")

    def shape_of(self, name: str) -> Shape | None:
        """Return the shape of the saved weight `name`, or None if there is none."""
        return self._saved.weights[self._names[name]].shape if name in self._names else None

    def unique(self, layer: str) -> str:
        """Return TensorFlow's name for the next layer called `layer`: `fc_1`, then `fc_1_1`, `fc_1_2`."""
        uses = self._layer_uses[layer]
        self._layer_uses[layer] += 1
        return f"{layer}_{uses}" if uses else layer

    def numbered(self, kind: str) -> str:
        """Return the name of the next layer that Keras numbered itself, such as `dense_1`, from any start."""
        pattern = re.compile(rf"({re.escape(kind)}(?:_(\d{{1,9}}))?)/.*")
        unclaimed = (name for name, full in self._names.items() if full not in self._claimed)
        found = {(int(m[2] or 0), m[1]) for name in unclaimed if (m := pattern.fullmatch(name))}
        index, fallback = self._layer_uses[kind], self.unique(kind)
        if index < len(found):
            return sorted(found)[index][1]
        return f"{kind}_{max(found)[0] + 1 + index - len(found)}" if found else fallback

    def bind(self, graph: StepGraph) -> StepGraph:
        """Return `graph` with the saved arrays under the checkpoint's names, or raise `WeightMismatch`."""
        read = {name for name in graph.weights if name in self._declared}
        match = {"named": self._match_names, "listed": self._match_list, "flat": self._match_vector}
        found = match[self.layout](read)
        names = {name: found[name][0] for name in read}
        weights = {name: array for name, array in graph.weights.items() if name not in read}
        weights.update(
            (saved_name, np.asarray(array, dtype=np.float32))
            for name, (saved_name, array) in found.items()
            if name in read
        )
        nodes = tuple(replace(n, inputs=tuple(names.get(x, x) for x in n.inputs)) for n in graph.nodes)
        return replace(graph, nodes=nodes, weights=weights)

    def _match_names(self, read: set[str]) -> dict[str, tuple[str, Array]]:
        found, faults = {}, []
        for name, shape in self._declared.items():
            actual = self.shape_of(name)
            if actual == shape:
                found[name] = (self._names[name], self._saved.weights[self._names[name]])
            elif actual is not None:
                faults.append(f"the weight {self._names[name]} has shape {actual}, where {shape} is needed")
            elif name in read or self._requires_unread:
                faults.append(f"the weight {name}, of shape {shape}, is missing")
        leftovers = [
            full
            for name, full in self._names.items()
            if name not in self._declared and full not in self._claimed and not _matches(name, self._ignored)
        ]
        if leftovers:
            faults.append(f"no part of the network uses the weight {_list_some(leftovers)}")
        if faults:
            raise self.mismatch(faults[0], fit=len(found))
        return found

    def _match_list(self, read: set[str]) -> dict[str, tuple[str, Array]]:
        entries = list(self.unclaimed().items())
        for index, ((name, shape), (saved_name, array)) in enumerate(
            zip(self._declared.items(), entries, strict=False)
        ):
            if array.shape != shape:
                fault = f"{saved_name} has shape {array.shape}, where {name} needs {shape}"
                raise self.mismatch(fault, fit=index)
        extra = len(entries) - len(self._declared)
        if extra < 0:
            missing = list(self._declared)[len(entries)]
            raise self.mismatch(f"the list of weights ends where {missing} is needed", fit=len(entries))
        if extra and not self._rest_is_unused:
            leftovers = _list_some([name for name, _ in entries[-extra:]])
            raise self.mismatch(f"no part of the network uses {leftovers}", fit=len(self._declared))
        return dict(zip(self._declared, entries, strict=False))

    def _match_vector(self, read: set[str]) -> dict[str, tuple[str, Array]]:
        vector, start = self._saved.weights[FLAT_VECTOR], 0
        present = {n: shape for n, shape in self._declared.items() if n in read or _matches(n, self._kept)}
        needed = sum(math.prod(shape) for shape in present.values())
        if needed > vector.size or (needed < vector.size and not self._rest_is_unused):
            fault = f"the weights are one vector of {vector.size:,} numbers, where {needed:,} are needed"
            raise self.mismatch(fault, fit=1 / abs(needed - vector.size))
        found = {}
        for name, shape in present.items():
            found[name] = (name, vector[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        self.is_doubtful = not all(test(float(found[name][1].flat[0])) for name, test in self._tests.items())
        return found

    def mismatch(self, fault: str, fit: float = 0) -> WeightMismatch:
        """Return the error that says the weights do not fit, because of `fault`."""
        saved = self._saved
        error = WeightMismatch(
            f"{saved.path}: policy {saved.policy_id!r} does not fit its config and spaces: {fault}. "
            f"It was read with observation space {saved.observation_space} and action space "
            f"{saved.action_space}. Pass the settings that it was trained with as config= (--config FILE), "
            "or its spaces as observation_space= and action_space= (--observation-space, --action-space). "
            "If those are right, the file is damaged: get a fresh copy.",
            needs=["config"],
        )
        error.fit = fit
        return error


def _short_names(saved: SavedPolicy, has_policy_scope: bool) -> dict[str, str]:
    if not has_policy_scope:
        return {name: name for name in saved.weights}
    # The scope is the id that the policy had in training, which a renamed folder no longer shows.
    scopes = Counter(name.partition("/")[0] for name in saved.weights if "/" in name)
    scope = f"{saved.policy_id}/"
    if scopes and not any(name.startswith(scope) for name in saved.weights):
        scope = f"{scopes.most_common(1)[0][0]}/"
    names: dict[str, str] = {}
    for name in saved.weights:
        short = _KERAS_CELL.sub("/", name.removeprefix(scope))
        names[f"{name} (again)" if short in names else short] = name
    return names


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def _list_some(names: Sequence[str]) -> str:
    return names[0] + (f" or {len(names) - 1} more" if len(names) > 1 else "")
