"""Remove the shape arithmetic from a graph, using the values that it computes at two batch sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.builder import ONNX_TYPES, int64s
from rayvive.graph.folding import fold_constants
from rayvive.graph.model import AnyGraph, Array, Arrays, Graph, Node
from rayvive.graph.onnx_io import to_model
from rayvive.graph.session import large_arrays, make_session

SHAPE_READERS = ("Shape", "Size")


def run_on_inputs(
    graph: Graph, all_inputs: Sequence[Arrays], names: Iterable[str] | None = None
) -> list[Arrays]:
    """Run the unoptimized graph on each set of inputs, and return the values `names` (or its outputs)."""
    names = list(graph.outputs if names is None else names)
    supplied = large_arrays(graph)
    model = to_model(replace(graph, outputs={}), left_out=supplied)
    for name in names:
        model.graph.output.add(name=name)
    try:
        session = make_session(
            model.SerializeToString(), optimizes=False, runs_often=False, supplied=supplied
        )
        results = [session.run(names, {name: inputs[name] for name in graph.inputs}) for inputs in all_inputs]
    except Exception as error:  # onnxruntime's errors share no other base
        cause = " ".join(str(error).split())[:300]
        raise RayviveError(f"onnxruntime cannot run its graph ({cause})") from error
    return [dict(zip(names, result, strict=True)) for result in results]


class Survey:
    """The shapes, values and dependencies in a graph, found by running it on probe inputs.

    `probes` are inputs at two batch sizes above 1, which tell the batch axis from the others.
    """

    def __init__(self, graph: Graph, probes: Sequence[Arrays] = ()) -> None:
        probes = probes or [
            {name: np.zeros((batch, *port.shape), port.dtype) for name, port in graph.inputs.items()}
            for batch in (2, 3)
        ]
        self.graph = graph
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self._from_data = self.descendants([*graph.inputs, *graph.weights])
        self._per_call = self.descendants(graph.inputs, through_shapes=True)
        self._batches = [len(next(iter(inputs.values()))) for inputs in probes]
        results = zip(probes, run_on_inputs(graph, probes, self.producers), strict=True)
        self._trials = [{**graph.weights, **graph.constants, **given, **values} for given, values in results]

    def descendants(self, roots: Iterable[str], through_shapes: bool = False) -> set[str]:
        """Return `roots` and the values computed from them. A shape counts only with `through_shapes`."""
        found = set(roots)
        for node in self.graph.nodes:
            if found.intersection(node.inputs) and (through_shapes or node.op not in SHAPE_READERS):
                found.update(filter(None, node.outputs))
        return found

    def values(self, name: str) -> list[Array]:
        """Return the array that `name` held for each probe."""
        return [trial[name] for trial in self._trials]

    def constant_results(self, node: Node) -> Arrays | None:
        """Return the node's results, if no data reaches them and they are the same at both batch sizes."""
        pairs = {name: self.values(name) for name in node.outputs if name}
        is_free = self.is_data_free(*pairs) and node.op != "SplitToSequence"
        is_constant = is_free and all(np.array_equal(a, b) for a, b in pairs.values())
        return {name: pair[0] for name, pair in pairs.items()} if is_constant else None

    def is_static(self, name: str) -> bool:
        """Return whether the value is computed from weights and constants alone."""
        return name not in self._per_call

    def is_data_free(self, *names: str) -> bool:
        """Return whether these values depend on no input or weight, only on the batch size."""
        return self._from_data.isdisjoint(names)

    def is_constant(self, name: str) -> bool:
        """Return whether the value is computed from constants alone. False for one that was added later."""
        return name in self._trials[0] and self.is_static(name) and self.is_data_free(name)

    def is_always(self, name: str, number: float) -> bool:
        """Return whether every entry of the value equals `number`, whatever the inputs are."""
        return self.is_data_free(name) and all((value == number).all() for value in self.values(name))

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the value's shape, with -1 for a size that depends on the batch size."""
        small, large = (value.shape for value in self.values(name))
        return tuple(a if a == b else -1 for a, b in zip(small, large, strict=True))

    def batch_axis(self, name: str) -> int | None:
        """Return the axis with one entry for each row of the batch, if there is just one such."""
        shape = self.shape(name)
        if shape.count(-1) != 1:
            return None
        axis = shape.index(-1)
        return axis if [value.shape[axis] for value in self.values(name)] == self._batches else None

    def origin(self, name: str) -> str:
        """Return the earliest value with the same numbers in the same order, in a simplified graph."""
        while name in self.producers and self.producers[name].op in ("Identity", "Reshape"):
            name = self.producers[name].inputs[0]
        return name


Constant = Callable[[Array], str]

_KEEP_ORDER = (
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Split",
    "Squeeze",
    "Tile",
    "Unsqueeze",
)


def simplified(graph: AnyGraph, probes: Sequence[Arrays] = ()) -> AnyGraph:
    """Return a graph with the same function and weights, and fewer nodes."""
    graph = graph.pruned()
    survey = Survey(graph, probes)  # every value keeps its name, so one survey serves all passes
    graph = fold_constants(graph, lambda node, _: survey.constant_results(node))
    for rewrite in (
        _cast_like_as_cast,
        _pick_as_slice,
        _clip_as_hard_sigmoid,
        _view_as_reshape,
        _slice_only_cut_axes,
        _expand_to_fixed_shape,
    ):
        graph = _rewritten(graph, survey, rewrite)
    return _join_reshapes(graph, survey).pruned()


def _rewritten(
    graph: AnyGraph, survey: Survey, rewrite: Callable[[Node, Survey, Constant], Node | None]
) -> AnyGraph:
    constants = dict(graph.constants)

    def constant(array: Array) -> str:
        name = f"{node.outputs[0]}/{len(constants)}"
        constants[name] = array
        return name

    nodes = []
    for node in graph.nodes:
        nodes.append(rewrite(node, survey, constant) or node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _cast_like_as_cast(node: Node, survey: Survey, constant: Constant) -> Node | None:
    if node.op != "CastLike":
        return None
    return Node(
        "Cast",
        node.inputs[:1],
        node.outputs,
        {"to": ONNX_TYPES[survey.values(node.outputs[0])[0].dtype.name]},
    )


def _pick_as_slice(node: Node, survey: Survey, constant: Constant) -> Node | None:
    """torch writes `chunk`, `split` and `unbind` as a list of tensors, and picks from it."""
    if node.op != "SequenceAt" or (split := survey.producers[node.inputs[0]]).op != "SplitToSequence":
        return None
    whole, axis = split.inputs[0], split.attributes.get("axis", 0)
    pieces, index = (survey.values(name)[0] for name in node.inputs)
    if pieces[0].ndim < survey.values(whole)[0].ndim:
        return Node("Gather", (whole, node.inputs[1]), node.outputs, {"axis": axis})
    start = sum(piece.shape[axis] for piece in pieces[: index.item()])
    bounds = (start, start + pieces[index.item()].shape[axis], axis)
    return Node("Slice", (whole, *(constant(int64s([bound])) for bound in bounds)), node.outputs)


def _clip_as_hard_sigmoid(node: Node, survey: Survey, constant: Constant) -> Node | None:
    """Keras writes one as `clip(x * slope + offset, 0, 1)`."""
    numbers: list[float] = []
    source, kinds = node.outputs[0], ("Clip",) if node.op == "Clip" else ("Max", "Min")
    for kind in (*kinds, "Add", "Mul"):
        step = survey.producers.get(source)
        if step is None or step.op != kind or not all(step.inputs):
            return None
        source, *others = step.inputs
        if any(survey.shape(x) or not survey.is_constant(x) for x in others):
            return None
        numbers += [survey.values(other)[0].item() for other in others]
    if numbers[:-2] != [0, 1] or survey.values(source)[0].dtype != np.float32:
        return None
    return Node("HardSigmoid", (source,), node.outputs, {"alpha": numbers[3], "beta": numbers[2]})


def _view_as_reshape(node: Node, survey: Survey, constant: Constant) -> Node | None:
    """Replace a node that leaves its data in order by a Reshape or an Identity."""
    source = _reshaped_input(node, survey)
    if source is None:
        return None
    shape = survey.shape(node.outputs[0])
    if survey.shape(source) == shape:
        return Node("Identity", (source,), node.outputs)
    is_sayable = shape.count(-1) <= 1 and 0 not in shape
    return Node("Reshape", (source, constant(int64s(shape))), node.outputs) if is_sayable else None


def _slice_only_cut_axes(node: Node, survey: Survey, constant: Constant) -> Node | None:
    """Drop the axes that a Slice leaves whole.

    TensorFlow ends them at 10**9, which tract takes literally.
    """
    if (
        node.op != "Slice"
        or len(node.inputs) < 4
        or not all(x and survey.is_constant(x) for x in node.inputs[1:])
    ):
        return None
    starts, ends, _, *steps = settings = [survey.values(name)[0] for name in node.inputs[1:]]
    is_cut = (starts != 0) | (ends < 10**9) | (steps[0] != 1 if steps else False)
    if is_cut.all() or not is_cut.any():
        return None
    return replace(node, inputs=(node.inputs[0], *(constant(array[is_cut]) for array in settings)))


def _reshaped_input(node: Node, survey: Survey) -> str | None:
    """Return the input whose numbers the node's only output holds, in the same order."""
    source, *settings = node.inputs or ("",)
    if node.op == "Where":  # as Keras's mask, which in one step of full length is all true
        keeps_order = survey.is_always(source, True) or survey.is_always(source, False)
        source, settings = settings[0 if survey.is_always(source, True) else 1], []
    elif node.op == "Transpose":
        shape = survey.shape(source)
        moved = [axis for axis in node.attributes.get("perm", range(len(shape))[::-1]) if shape[axis] != 1]
        keeps_order = moved == sorted(moved)
    elif node.op == "Gather":
        keeps_order = survey.shape(source)[node.attributes.get("axis", 0)] == 1
    elif node.op == "Slice":
        keeps_order = all(survey.is_always(steps, 1) for steps in settings[3:] if steps)
    else:
        keeps_order = node.op in _KEEP_ORDER
    if not keeps_order or len(node.outputs) != 1 or not survey.is_data_free(*settings):
        return None
    pairs = zip(survey.values(source), survey.values(node.outputs[0]), strict=True)
    return source if all((a.size, a.dtype) == (b.size, b.dtype) for a, b in pairs) else None


def _expand_to_fixed_shape(node: Node, survey: Survey, constant: Constant) -> Node | None:
    """Give a constant shape to an Expand that leaves the batch axis alone."""
    if node.op != "Expand" or not survey.is_data_free(node.inputs[1]):
        return None
    shape = tuple(abs(size) for size in survey.shape(node.outputs[0]))
    pairs = zip(survey.values(node.inputs[0]), survey.values(node.outputs[0]), strict=True)
    if all(np.broadcast_shapes(before.shape, shape) == after.shape for before, after in pairs):
        return replace(node, inputs=(node.inputs[0], constant(int64s(shape))))
    return None


def _join_reshapes(graph: AnyGraph, survey: Survey) -> AnyGraph:
    """Merge each chain of reshapes into one, or into none if it ends in its first shape."""
    same_as: dict[str, str] = {}
    reshaped_from: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        node, name = replace(node, inputs=tuple(same_as.get(x, x) for x in node.inputs)), node.outputs[0]
        if node.op == "Reshape" and 0 not in graph.constants.get(node.inputs[1], [0]):
            source = reshaped_from[name] = reshaped_from.get(node.inputs[0], node.inputs[0])
            is_idle = survey.shape(source) == survey.shape(name)
            node = (
                Node("Identity", (source,), (name,))
                if is_idle
                else replace(node, inputs=(source, node.inputs[1]))
            )
        if node.op == "Identity":
            same_as[name] = node.inputs[0]
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
