"""ONNX's operators in torch, at opset 17."""

from rayvive.torch_graph.operators import (  # noqa: F401 (importing one registers its operators)
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from rayvive.torch_graph.operators.registry import OPERATORS

__all__ = ["OPERATORS"]
