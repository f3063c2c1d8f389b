"""ONNX's protobuf classes, without the second that importing the `onnx` package takes."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

_GENERATED_MODULE = "onnx_ml_pb2"


@functools.cache
def schema() -> Any:
    """The module that holds `ModelProto` and its parts."""
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package is not None and package.origin is not None:
        # The generated module needs only protobuf, which gives the same classes to a later `import onnx`.
        path = Path(package.origin).with_name(f"{_GENERATED_MODULE}.py")
        spec = importlib.util.spec_from_file_location(f"onnx.{_GENERATED_MODULE}", path)
        if path.is_file() and spec is not None and spec.loader is not None:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")
