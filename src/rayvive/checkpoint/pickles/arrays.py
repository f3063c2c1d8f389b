"""NumPy arrays, torch tensors and TensorFlow variables, as read-only views of the file's bytes.

Only plain number types are built, from checked shapes: NumPy's own `__setstate__` never sees the file.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.checkpoint.limits import ReadBudget, Unreadable
from rayvive.checkpoint.pickles.parser import Call, Global, argument, entries, maker, name_of, parse_first

_NUMBER_TYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}
_STORAGE_TYPES = {
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "HalfStorage": "f2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "b1",
}
_BUFFER_MAKERS = ("_frombuffer", "_numpy_frombuffer")  # NumPy's, and that of Ray's cloudpickle up to 1.0
_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2")
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "convert_to_tensor")
_MAX_AXES = 16
_MAX_ELEMENTS = 2**40
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '([<>|]\w\d)', 'fortran_order': (True|False), "
    rb"'shape': \(([\d, ]{0,200})\), \} *\n",
    re.DOTALL,
)


def as_bytes(node: Any, budget: ReadBudget) -> bytes | memoryview | None:
    """The content of a bytes object in any of its spellings; Python 2 wrote it as a string."""
    if maker(node) in ("bytearray", "bytes"):
        node = argument(node, 0) or b""
    if maker(node) == "encode":
        node = argument(node, 0)
    if isinstance(node, str):
        budget.spend_bytes(len(node))
        return node.encode("latin-1", "replace")
    return node if isinstance(node, bytes | memoryview) else None


def as_dtype(node: Any) -> np.dtype[Any] | None:
    """A plain number type, from a pickled dtype or its code, such as "<f4"."""
    if maker(node) == "dtype":
        order = node.state[1] if isinstance(node.state, tuple) and len(node.state) > 1 else "<"
        code = argument(node, 0)
    elif isinstance(node, str):
        order, code = node[:1], node[1:4]
    else:
        return None
    if isinstance(code, str) and code in _NUMBER_TYPES:
        return np.dtype((">" if order == ">" else "<") + code)
    return None


def is_tensor(node: Any) -> bool:
    return maker(node) in _TENSOR_MAKERS


def as_array(node: Any, budget: ReadBudget) -> NDArray[Any] | None:
    """None where `node` is not an array of plain numbers."""
    if maker(node) in _WRAPPERS:
        node = argument(node, 0)
    elif isinstance(node, Call) and maker(node.function) == "partial":  # a TensorFlow variable
        state = node.function.state
        node = entries(state[2]).get("initial_value") if isinstance(state, tuple) and len(state) > 2 else None
    made_by = maker(node)
    if made_by == "_reconstruct" and isinstance(node.state, tuple) and len(node.state) == 5:
        _, shape, dtype, fortran, data = node.state
        return _view(data, dtype, shape, fortran is True or fortran == 1, budget)
    if made_by in _BUFFER_MAKERS and len(node.arguments) in (4, 5):
        data, dtype, shape, order = node.arguments[:4]
        array = _view(data, dtype, shape, order == "F", budget)
        return array if array is None or order != "K" else _transposed(array, argument(node, 4))
    if made_by == "scalar":
        return _view(argument(node, 1), argument(node, 0), (), False, budget)
    return _tensor(node, budget) if is_tensor(node) else None


def from_packed_text(text: str, budget: ReadBudget) -> NDArray[Any]:
    """An array as Ray 2 writes it into a dict: base64 of zlib of the .npy format."""
    import binascii
    import zlib

    budget.spend_bytes(len(text))
    try:
        content = zlib.decompressobj().decompress(binascii.a2b_base64(text), budget.array_bytes + 1)
    except (ValueError, zlib.error) as error:
        raise Unreadable("it is damaged: a compressed array does not unpack") from error
    if len(content) > budget.array_bytes:
        budget.spend_bytes(len(content))
    if header := _NPY_HEADER.match(content):
        shape = tuple(map(int, re.findall(rb"\d+", header[3])))
        data = memoryview(content)[header.end() :]
        if (array := _view(data, header[1].decode(), shape, header[2] == b"True", budget)) is not None:
            return array
    raise Unreadable("it is damaged: a compressed array does not hold plain numbers")


def _sizes(node: Any) -> tuple[int, ...]:
    node = argument(node, 0) if maker(node) == "Size" else node
    if (
        isinstance(node, tuple | list)
        and len(node) <= _MAX_AXES
        and all(type(size) is int and 0 <= size <= _MAX_ELEMENTS for size in node)
    ):
        return tuple(node)
    raise Unreadable("it is damaged: an array has an impossible shape")


def _shape(node: Any) -> tuple[int, ...]:
    shape = _sizes(node)
    if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise Unreadable(f"it is damaged: an array claims the shape {shape}")
    return shape


def _view(data: Any, dtype: Any, shape: Any, fortran: bool, budget: ReadBudget) -> NDArray[Any] | None:
    if (dtype := as_dtype(dtype)) is None:
        return None
    shape, content = _shape(shape), as_bytes(data, budget)
    if content is None or len(content) != math.prod(shape) * dtype.itemsize:
        raise Unreadable(f"it is damaged: an array of shape {shape} holds {len(content or b''):,} bytes")
    budget.spend_bytes(len(content))
    array = np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _transposed(array: NDArray[Any], axes: Any) -> NDArray[Any]:
    axes = _sizes(axes)
    if sorted(axes) != list(range(array.ndim)):
        raise Unreadable("it is damaged: an array has an impossible order of axes")
    return array.transpose(axes)


def _tensor(node: Call, budget: ReadBudget) -> NDArray[Any] | None:
    storage = _storage(argument(node, 0), budget)
    if storage is None:
        return None
    (offset,), shape, strides = (
        _sizes([argument(node, 1)]),
        _shape(argument(node, 2)),
        _sizes(argument(node, 3)),
    )
    if 0 in shape:
        return np.zeros(shape, storage.dtype)
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=False))
    if len(shape) != len(strides) or offset + reach >= storage.size:
        raise Unreadable("it is damaged: a tensor reaches outside its storage")
    budget.spend_bytes(math.prod(shape) * storage.itemsize)
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


def _storage(node: Any, budget: ReadBudget) -> NDArray[Any] | None:
    """torch nests a whole file here: five pickles, the element count, then the elements.

    The fourth pickle gives the type and the device. A GPU's elements are written like any others.
    """
    if maker(node) == "persistent_id":  # in a zip archive, whose reader put the elements here
        return _elements(node, as_bytes(node.state, budget) or b"")
    content = as_bytes(argument(node, 0), budget) if maker(node) == "_load_from_bytes" else None
    if content is None:
        return None
    budget.spend_bytes(len(content))
    parts = []
    for _ in range(5):
        part, content = parse_first(content, budget)
        parts.append(part)
    return _elements(parts[3], content[8:], int.from_bytes(content[:8], "little"))


def _elements(node: Any, content: bytes | memoryview, count: int | None = None) -> NDArray[Any] | None:
    identity = argument(node, 0) if maker(node) == "persistent_id" else None
    if not (isinstance(identity, tuple) and len(identity) >= 5 and isinstance(identity[1], Global)):
        raise Unreadable("it is damaged: a tensor's storage is not described")
    if (code := _STORAGE_TYPES.get(name_of(identity[1]).name)) is None:
        return None
    dtype, count = np.dtype("<" + code), _sizes([identity[4]])[0] if count is None else count
    if len(content) != count * dtype.itemsize:
        raise Unreadable(f"it is damaged: a tensor's storage claims {count:,} elements")
    return np.frombuffer(content, dtype)
