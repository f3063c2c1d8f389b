"""Trace a user's preprocessor by running its NumPy code on arrays that record what is done to them.

Such an array holds, for each element, that element's place on a tape. NumPy itself does whatever only moves
elements, views and assignments included. Arithmetic adds nodes. The tape holds float64, and each result is
rounded to the dtype that NumPy would give it.
"""

from __future__ import annotations

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rayvive import spaces
from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import OBS, Array
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.simplify import simplified
from rayvive.graph.traced import PREPROCESSED, Traced
from rayvive.stubs.preprocessors import kind_of
from rayvive.tracing import arguments
from rayvive.tracing.failures import GIVE_SETTINGS, TracingError
from rayvive.tracing.trace import first_difference, run, sample_vectors
from rayvive.tracing.user_code import Namespace, namespaces_of, swap_globals


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


_OPERATORS = _pairs("""
    add=Add subtract=Sub multiply=Mul divide=Div power=Pow maximum=Max minimum=Min negative=Neg absolute=Abs
    sqrt=Sqrt exp=Exp log=Log tanh=Tanh sin=Sin cos=Cos arctan=Atan floor=Floor ceil=Ceil rint=Round
    sign=Sign reciprocal=Reciprocal positive=Identity fmod=Mod
""")
_TESTS = _pairs("""
    equal=Equal less=Less greater=Greater less_equal=LessOrEqual greater_equal=GreaterOrEqual isnan=IsNaN
    isinf=IsInf
""")
_COMPOSED: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "log1p": lambda x: np.log(x + 1.0),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "floor_divide": lambda x, y: np.rint((x - x % y) / y),
    "remainder": lambda x, y: (rest := np.fmod(x, y)) + y * (rest * np.sign(y) < 0),
    "not_equal": lambda x, y: (x == y) == 0,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda x, y: (x != 0) * (y != 0),
    "logical_or": lambda x, y: (x != 0) + (y != 0),
}
_OF_BOOLEANS = _pairs("invert=logical_not bitwise_and=logical_and bitwise_or=logical_or")
_MOVING = """
    reshape ravel transpose moveaxis swapaxes expand_dims squeeze flip fliplr flipud rot90 roll tile repeat
    delete take copy atleast_1d atleast_2d broadcast_to
"""
_JOINING = "concatenate stack hstack vstack dstack column_stack"
_CREATING = "zeros ones full empty eye identity"


class Tape:
    """The elements of all traced arrays, in runs. A run is a batched value of the graph, or a constant."""

    def __init__(self, builder: GraphBuilder, source: str, size: int) -> None:
        self.builder = builder
        self._runs: list[str | Array] = [source]
        self._ends = [size]
        self.functions = _functions(self)

    def append(self, run: str | Array, shape: Sequence[int], dtype: Any) -> Symbolic:
        """Put a run on the tape, and return the array of its elements."""
        self._runs.append(run)
        self._ends.append(self._ends[-1] + math.prod(shape))
        return Symbolic(self, np.arange(*self._ends[-2:]).reshape(shape), dtype)

    def lift(self, value: Any) -> Symbolic:
        """Return `value` as an array on the tape."""
        if isinstance(value, Symbolic):
            return value
        if isinstance(value, list | tuple) and value:
            return self.join(np.stack, value)
        array = np.asarray(value)
        return self.append(array.astype(np.float64).ravel(), array.shape, array.dtype)

    def join(
        self, function: Callable[..., Any], members: Any, *args: Any, dtype: Any = None, **kwargs: Any
    ) -> Symbolic:
        """Apply a NumPy function that joins arrays, such as `concatenate`."""
        parts = [self.lift(member) for member in members]
        places = function([part.places for part in parts], *args, **kwargs)
        joined = Symbolic(self, places, np.result_type(*(part.dtype for part in parts)))
        return joined if dtype is None else joined.astype(dtype)

    def _located(self, places: Array) -> tuple[list[str | Array], Array]:
        """Return the runs that hold these elements, and where each lies once those are joined."""
        ends, homes = np.array(self._ends), np.searchsorted(self._ends, places.ravel(), "right")
        used = np.unique(homes)
        joined_ends = np.cumsum(np.diff(ends, prepend=0)[used])
        indices = places.ravel() - ends[homes] + joined_ends[np.searchsorted(used, homes)]
        return [self._runs[index] for index in used], indices

    def known(self, places: Array) -> Array | None:
        """Return the elements at `places` if all are constants, and otherwise None."""
        runs, indices = self._located(places)
        if any(isinstance(run, str) for run in runs):
            return None
        return np.concatenate([np.zeros(0), *runs])[indices].reshape(places.shape)

    def read(self, places: Array) -> str:
        """Gather the elements at `places` into one value of shape [batch, size]."""
        op, (runs, indices) = self.builder.op, self._located(places)
        rows = op("Shape", self.builder.slice(str(self._runs[0]), 0, 1))
        values = [run if isinstance(run, str) else op("Expand", run, rows) for run in runs]
        return op("Gather", self.builder.concat(values), int64s(indices.tolist()), axis=1)

    def apply(self, write: Callable[..., str], operands: Sequence[Any], dtype: Any) -> Symbolic:
        """Broadcast the operands, and add the elementwise nodes that `write` makes of them."""
        places = np.broadcast_arrays(*(self.lift(operand).places for operand in operands))
        value, dtype = write(*map(self.read, places)), np.dtype(dtype)
        return self.rounded(value, places[0].shape, dtype)

    def rounded(self, value: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Symbolic:
        """Append `value` as `dtype` would hold it: rounded, or cut and wrapped around."""
        for name in ["int64"] * (dtype.kind in "iu") + [dtype.name, "float64"]:
            value = self.builder.cast(value, name)
        return self.append(value, shape, dtype)

    def operator(self, kind: str, *values: str) -> str:
        """Add an elementwise ONNX operator, and return its output."""
        if kind == "Atan":  # onnxruntime has it in float32 only
            values = (self.builder.cast(values[0], "float32"),)
        return self.builder.op(kind, *values, **{"fmod": 1} if kind == "Mod" else {})


class Symbolic(NDArrayOperatorsMixin):
    """An array whose elements lie on a tape. It has the interface of a NumPy array."""

    def __init__(self, tape: Tape, places: Any, dtype: Any) -> None:
        self.tape, self.places, self.dtype = tape, np.asarray(places), np.dtype(dtype)
        self.shape, self.size, self.ndim = self.places.shape, self.places.size, self.places.ndim

    def moved(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Symbolic:
        """Apply a NumPy function that only rearranges elements."""
        return Symbolic(self.tape, function(self.places, *args, **kwargs), self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Symbolic:
        """Return a copy in `dtype`, rounded as NumPy would round it."""
        # An environment may return float64 for a float32 Box, so even that cast can round.
        if np.can_cast(self.dtype, dtype) and not np.float32 == self.dtype == dtype:
            return Symbolic(self.tape, self.places.copy(), dtype)
        if (known := self.tape.known(self.places)) is not None and np.dtype(dtype).kind == "f":
            return self.tape.lift(known.astype(dtype))
        return self.tape.apply(str, [self], dtype)

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return self.moved(np.transpose)
        if name in ("flatten", *_MOVING.split()):
            return functools.partial(self.moved, getattr(np.ndarray, name))
        if name in self.tape.functions:
            return functools.partial(self.tape.functions[name], self)
        raise AttributeError(f"an array's {name} cannot be traced")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        known = self.tape.known(self.places)
        if known is None:
            raise TracingError(
                "it branches on an observation, or hands it to other code than NumPy, which cannot be traced"
            )
        return known.astype(dtype or self.dtype)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __index__(self) -> int:
        return int(self.__array__())

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Symbolic]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Symbolic:
        keys = key if isinstance(key, tuple) else (key,)
        at = next((place for place, index in enumerate(keys) if _is_data(index)), None)
        if at is None or keys[at].dtype.kind == "b":
            return self.moved(np.ndarray.__getitem__, key)
        axis, index = sum(isinstance(earlier, slice) for earlier in keys[:at]), keys[at]
        table = self[keys[:at]].moved(np.moveaxis, axis, 0)
        is_chosen = (index % len(table))[..., None] == np.arange(len(table))
        rows: Any = np.where(is_chosen[(..., *[None] * (table.ndim - 1))], table, 0).sum(index.ndim)
        picked: Symbolic = rows.astype(self.dtype)[(*[slice(None)] * axis, *keys[at + 1 :])]
        return picked

    def __setitem__(self, key: Any, value: Any) -> None:
        keys = key if isinstance(key, tuple) else (key,)
        if any(map(_is_data, keys)):
            if len(keys) == 1 and keys[0].dtype.kind == "b":
                mask = keys[0][(..., *[None] * (self.ndim - keys[0].ndim))]
            else:
                grids = zip(keys, self.shape, np.indices(self.shape), strict=False)
                mask = functools.reduce(np.logical_and, (index % size == grid for index, size, grid in grids))
            key, value = ..., np.where(mask, value, self)
        self.places[key] = self.tape.lift(value).astype(self.dtype).places

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in self.tape.functions:
            raise TracingError(f"it calls numpy.{function.__name__}, which cannot be traced")
        return self.tape.functions[function.__name__](*args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        tape, name = self.tape, ufunc.__name__
        if name == "matmul":
            return _dot(*map(tape.lift, inputs))
        examples = [x if isinstance(x, int | float) else np.ones(1, tape.lift(x).dtype) for x in inputs]
        dtype = ufunc(*examples, **kwargs).dtype
        if dtype.kind in "iu" and not any(map(np.ndim, inputs)):
            dtype = np.int64  # NumPy 1 widened a single small integer; where 2 would not, the check fails
        name = _OF_BOOLEANS.get(name, name) if dtype == np.bool_ else name
        if method != "__call__" or name not in {*_OPERATORS, *_TESTS, *_COMPOSED}:
            raise TracingError(f"it calls numpy.{name}, which cannot be traced")
        common = np.result_type(*examples)
        if common.kind == "f":  # NumPy rounds a Python number to the arrays' dtype first
            inputs = tuple(np.array(x, common) if isinstance(x, int | float) else x for x in inputs)
        if name in _COMPOSED:
            result = _COMPOSED[name](*(tape.lift(x).astype(float) for x in inputs)).astype(dtype)
        else:
            result = tape.apply(functools.partial(tape.operator, (_OPERATORS | _TESTS)[name]), inputs, dtype)
        if out is None or not np.ndim(out[0]):  # a single number is never changed in place
            return result
        out[0][...] = result
        return out[0]

    def reduced(self, kind: str, axis: Any = None, keepdims: bool = False) -> Symbolic:
        """Apply an ONNX reduction, such as ReduceSum."""
        axes = list(range(self.ndim)) if axis is None else [a % self.ndim for a in np.atleast_1d(axis)]
        places = np.moveaxis(self.places, axes, range(-len(axes), 0))
        shape, builder = places.shape[: self.ndim - len(axes)], self.tape.builder
        rows = builder.reshape(self.tape.read(places), [-1, math.prod(shape), self.size // math.prod(shape)])
        if kind == "ReduceSum":
            value = builder.op(kind, rows, int64s([2]), keepdims=0)
        else:
            value = builder.op(kind, rows, keepdims=0, **({"axis": 2} if "Arg" in kind else {"axes": [2]}))
        dtype = getattr(np.ones(1, self.dtype), kind.removeprefix("Reduce").lower())().dtype
        result = self.tape.rounded(value, shape, dtype)
        return result.moved(np.expand_dims, axes) if keepdims else result


def _is_data(key: object) -> bool:
    return isinstance(key, Symbolic) and key.tape.known(key.places) is None


def _dot(a: Any, b: Any) -> Any:
    return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * b).sum(-2)


def _functions(tape: Tape) -> dict[str, Callable[..., Any]]:
    """Return the traceable versions of NumPy's functions, by name. They accept lists of traced numbers."""
    lift, builder = tape.lift, tape.builder

    def array(value: Any, dtype: Any = None, copy: Any = True) -> Symbolic:
        lifted = lift(value)
        if dtype is None:
            return lifted.moved(np.copy) if copy else lifted
        return lifted.astype(dtype)

    def where(condition: Any, a: Any, b: Any) -> Symbolic:
        def write(mask: str, *choices: str) -> str:
            return builder.op("Where", builder.cast(mask, "bool"), *choices)

        return tape.apply(write, [condition, a, b], np.result_type(lift(a).dtype, lift(b).dtype))

    def clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
        x = lift(x) if a_min is None else np.maximum(lift(x), a_min)
        return x if a_max is None else np.minimum(x, a_max)

    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Symbolic:
        filler = {"constant_values": lift(constant_values).places} if mode == "constant" else {}
        return lift(x).moved(np.pad, pad_width, mode, **filler)

    def var(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return np.square(lift(x) - lift(x).mean(axis, keepdims=True)).mean(axis, keepdims=keepdims)

    def moved(function: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Symbolic:
        return lift(x).moved(function, *args, **kwargs)

    def reduced(kind: str, x: Any, axis: Any = None, keepdims: bool = False) -> Symbolic:
        return lift(x).reduced(kind, axis, keepdims)

    def created(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Symbolic:
        return lift(function(*args, **kwargs))

    reductions = _pairs("""
        sum=ReduceSum mean=ReduceMean prod=ReduceProd max=ReduceMax amax=ReduceMax min=ReduceMin
        amin=ReduceMin argmax=ArgMax argmin=ArgMin
    """)
    groups: dict[str, Any] = {_MOVING: moved, _JOINING: tape.join, _CREATING: created}
    return {
        **{n: functools.partial(how, getattr(np, n)) for names, how in groups.items() for n in names.split()},
        **{name: functools.partial(reduced, kind) for name, kind in reductions.items()},
        **{function.__name__: function for function in (array, where, clip, pad, var)},
        "asarray": functools.partial(array, copy=False),
        "append": lambda a, values, axis=None: tape.join(np.concatenate, [a, values], axis=axis),
        "zeros_like": lambda x, dtype=None: lift(np.zeros(lift(x).shape, dtype or lift(x).dtype)),
        "ones_like": lambda x, dtype=None: lift(np.ones(lift(x).shape, dtype or lift(x).dtype)),
        "std": lambda *args, **kwargs: np.sqrt(var(*args, **kwargs)),
        "norm": lambda x, *, axis=None, keepdims=False: np.sqrt((lift(x) ** 2.0).sum(axis, keepdims)),
        "dot": lambda a, b: _dot(lift(a), lift(b)),
        "round": lambda x: np.rint(lift(x)),
        "shape": lambda x: lift(x).shape,
        "ndim": lambda x: lift(x).ndim,
    }


_CHECKS = 32

MakeDict = Callable[[list[tuple[Any, Any]]], Any]


def trace_preprocessor(cls: type, request: ModelRequest) -> Traced:
    """Trace `cls.transform`, and check the graph against the class on sampled observations."""
    space = request.observation_space
    if any(isinstance(leaf, spaces.Repeated) for _, leaf in spaces.leaves(space)):
        raise TracingError("it reads a Repeated observation, whose length is data")
    traced, untraced = (cls(arguments.gym_space(space), arguments.model_config(cls, request)) for _ in "ab")
    shape, shown = tuple(map(int, traced.shape)), traced.observation_space
    if kind_of(shown) != "Box" or shown.shape != shape or hasattr(shown, "original_space"):
        raise TracingError(f"it shows the model another space than a plain Box of shape {shape}")

    arrangements = _arrangements(request.observation_dicts) if spaces.has_dict(space) else [OrderedDict]
    builder, size = GraphBuilder(), spaces.vector_size(space)
    tape = Tape(builder, builder.input(OBS, (size,), "float64"), size)
    vars(traced).update({name: tape.lift(x) for name, x in vars(traced).items() if _is_numeric(x)})
    with _symbolic_numpy(tape, namespaces_of(cls)):
        symbolic = _observation(space, np.arange(size), functools.partial(Symbolic, tape), arrangements[0])
        result = tape.lift(traced.transform(symbolic))
    if result.size != math.prod(shape):
        raise TracingError(f"it makes {result.shape} of {space}, and promises {shape}", GIVE_SETTINGS)
    builder.output(PREPROCESSED, tape.read(result.places), (result.size,), "float64")
    graph = simplified(builder.graph())

    rng = np.random.default_rng(0)
    rows = np.vstack([sample_vectors(space, _CHECKS, rng, is_wide) for is_wide in (False, True)], dtype=float)
    found = run(graph, {OBS: rows})
    for make_dict in arrangements:
        results = [untraced.transform(_observation(space, row, np.array, make_dict)) for row in rows]
        if not first_difference(found, {PREPROCESSED: np.array(results, float)}):
            continue
        if make_dict is arrangements[0]:
            raise TracingError(
                "its trace and the class itself disagree. It may remember earlier observations or draw "
                "random numbers"
            )
        raise TracingError(
            "its result depends on the order of a dict's keys, which no file gives",
            "Pass an observation_space that lists the keys as the environment returned them, with "
            'config={"observation_dicts": "ordered"}.',
            needs=["config.observation_dicts"],
        )
    return Traced(cls.__name__, shape, to_onnx(graph))


def _arrangements(returned: object) -> list[MakeDict]:
    """Return the kinds of dict that the environment may have returned. A plain one can be in any order."""
    plain: list[MakeDict] = [dict, lambda items: dict(items[::-1])]
    if returned is None:
        return [OrderedDict, *plain]
    is_ordered = returned == "ordered" if isinstance(returned, str) else isinstance(returned, OrderedDict)
    return [OrderedDict] if is_ordered else plain


def _observation(
    space: spaces.Space, vector: Array, make_array: Callable[[Array, Any], Any], make_dict: MakeDict
) -> Any:
    """Nest a raw vector as the environment gave it. `make_array` gives each leaf its dtype."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        leaf = make_array(vector.reshape(space.shape), space.dtype)
        return leaf[()] if isinstance(space, spaces.Discrete) else leaf
    members = dict(space.items if isinstance(space, spaces.Dict) else enumerate(space.spaces))
    parts = np.split(vector, np.cumsum([spaces.vector_size(member) for member in members.values()]))
    values = [
        _observation(*pair, make_array, make_dict) for pair in zip(members.values(), parts, strict=False)
    ]
    return (
        make_dict([*zip(members, values, strict=True)]) if isinstance(space, spaces.Dict) else tuple(values)
    )


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"


def _symbolic_numpy(tape: Tape, namespaces: list[Namespace]) -> AbstractContextManager[None]:
    """Replace NumPy, `float`, `int` and the user's global arrays by versions that accept traced numbers."""

    def conversion(kind: type) -> Any:
        def convert(x: Any) -> Any:
            return x.astype(kind).reshape(()) if isinstance(x, Symbolic) else kind(x)

        vars(convert)["dtype"] = np.dtype(kind)  # so that it still serves as one
        return convert

    swaps: dict[int, Any] = {
        id(getattr(np, name)): ours for name, ours in tape.functions.items() if hasattr(np, name)
    }
    swaps[id(np)] = SimpleNamespace(**vars(np) | tape.functions | {"random": np.random})
    swaps |= {id(x): tape.lift(x) for namespace in namespaces for x in namespace.values() if _is_numeric(x)}
    return swap_globals(namespaces, swaps, added={"float": conversion(float), "int": conversion(int)})
