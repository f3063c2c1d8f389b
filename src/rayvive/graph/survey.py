"""What is known of each value of a graph, from running it at two batch sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Arrays, Graph
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.onnx_schema import schema

SHAPE_READERS = ("Shape", "Size")


def run_each(graph: Graph, all_inputs: Sequence[Arrays], names: Iterable[str] | None = None) -> list[Arrays]:
    """Any of the graph's values (by default, its outputs), computed by its operators as they stand."""
    import onnxruntime

    names = list(graph.outputs if names is None else names)
    model = schema().ModelProto.FromString(to_onnx(replace(graph, outputs={})))
    for name in names:
        model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results = [session.run(names, {name: inputs[name] for name in graph.inputs}) for inputs in all_inputs]
    except Exception as error:  # onnxruntime's errors share no other base
        cause = " ".join(str(error).split())[:300]
        raise RayviveError(f"onnxruntime cannot run its graph ({cause})") from error
    return [dict(zip(names, result, strict=True)) for result in results]


class Survey:
    """`probes` are inputs at two batch sizes above 1, which tell the batch axis from the others."""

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
        results = zip(probes, run_each(graph, probes, self.producers), strict=True)
        self._trials = [{**graph.weights, **graph.constants, **given, **values} for given, values in results]

    def descendants(self, roots: Iterable[str], through_shapes: bool = False) -> set[str]:
        found = set(roots)
        for node in self.graph.nodes:
            if found.intersection(node.inputs) and (through_shapes or node.op not in SHAPE_READERS):
                found.update(filter(None, node.outputs))
        return found

    def values(self, name: str) -> list[Array]:
        return [trial[name] for trial in self._trials]

    def is_static(self, name: str) -> bool:
        """Whether it comes from weights and constants alone."""
        return name not in self._per_call

    def is_data_free(self, *names: str) -> bool:
        """Whether these depend on the batch size at most."""
        return self._from_data.isdisjoint(names)

    def is_always(self, name: str, number: float) -> bool:
        return self.is_data_free(name) and all((value == number).all() for value in self.values(name))

    def shape(self, name: str) -> tuple[int, ...]:
        """With -1 for a size that follows the batch."""
        small, large = (value.shape for value in self.values(name))
        return tuple(a if a == b else -1 for a, b in zip(small, large, strict=True))

    def batch_axis(self, name: str) -> int | None:
        """The axis with one entry for each row of the batch, if there is just one such."""
        shape = self.shape(name)
        if shape.count(-1) != 1:
            return None
        axis = shape.index(-1)
        return axis if [value.shape[axis] for value in self.values(name)] == self._batches else None

    def origin(self, name: str) -> str:
        """The earliest value with the same numbers in the same order, in a simplified graph."""
        while name in self.producers and self.producers[name].op in ("Identity", "Reshape"):
            name = self.producers[name].inputs[0]
        return name
