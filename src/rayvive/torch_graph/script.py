"""Writing a graph as a TorchScript file, for libtorch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayvive.errors import RayviveError
from rayvive.graph.model import Arrays, Graph, Node
from rayvive.graph.simplify import Survey, simplified
from rayvive.torch_graph.program import as_tensor
from rayvive.torch_graph.registry import operator
from rayvive.torch_graph.runners import GraphRunner

EXPAND_TO_BATCH = "rayvive.ExpandToBatch"


def graph_module(graph: Graph) -> nn.Module:
    """Return a module that holds the graph's weights, and maps a dict of its inputs to one of its outputs."""
    graph = _with_traceable_batch(simplified(graph))
    with _reported():
        return GraphRunner(replace(graph, weights={}, constants={**graph.weights, **graph.constants}))


@operator(EXPAND_TO_BATCH)
def _expand_to_batch(x: Tensor, batch: Tensor, *, sizes: list[int]) -> Tensor:
    return x.expand(batch.shape[0], *sizes)


def _with_traceable_batch(graph: Graph) -> Graph:
    """The tracer would take the batch size for a constant where it passes through a tensor of sizes."""
    survey, constants, nodes = Survey(graph), dict(graph.constants), []
    for node in graph.nodes:
        if node.op in ("Expand", "ConstantOfShape") and survey.batch_axis(result := node.outputs[0]) == 0:
            source = node.inputs[0] if node.op == "Expand" else f"{result}/filler"
            if node.op == "ConstantOfShape":
                constants[source] = np.reshape(node.attributes.get("value", np.float32(0)), ())
            sizes = {"sizes": list(survey.shape(result)[1:])}
            node = Node(EXPAND_TO_BATCH, (source, next(iter(graph.inputs))), node.outputs, sizes)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def save_traced(module: nn.Module, example: tuple[Any, ...], path: Path, texts: Mapping[str, str]) -> None:
    """Trace `module` and save it.

    Args:
        module: Any module whose graph does not depend on its input.
        example: Its arguments, with more than one row.
        path: The file to write.
        texts: What to store beside it, as TorchScript's "extra files".
    """
    with _reported():
        traced = torch.jit.trace(module, example, strict=False, check_trace=False)  # type: ignore[no-untyped-call]
        with path.open("wb") as file:
            torch.jit.save(traced, file, dict(texts))


def save_graph(
    graph: Graph, example: Arrays, path: Path, texts: Mapping[str, str]
) -> Callable[[Arrays], Arrays]:
    """Save `graph_module(graph)`, and return a function that runs the saved file."""
    save_traced(graph_module(graph), (_tensors(example),), path, texts)
    with _reported():
        loaded = torch.jit.load(path)  # type: ignore[no-untyped-call]

    def run(inputs: Arrays) -> Arrays:
        with _reported(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return {name: tensor.numpy() for name, tensor in loaded(_tensors(inputs)).items()}

    return run


def _tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: as_tensor(array) for name, array in arrays.items()}


@contextmanager
def _reported() -> Iterator[None]:
    """The tracer warns of each size that it takes for a constant. Running the file tells if that matters."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except NotImplementedError as error:
        raise RayviveError(f"TorchScript cannot hold it, for rayvive lacks {error} in torch") from error
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise RayviveError(
            f"TorchScript fails on it ({str(error).strip().splitlines()[-1][:200]})"
        ) from error
