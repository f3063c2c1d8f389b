import collections
import contextlib
import pickle

import numpy as np
import pytest
from checkpoint import crafting
from checkpoint.crafting import call, dumps
from checkpoint.samples import recorded_parts
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rayvive.checkpoint.limits import ReadBudget, Unreadable
from rayvive.checkpoint.pickles.arrays import as_array
from rayvive.checkpoint.pickles.parser import parse
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import Named, UnusableSpace
from rayvive.spaces import from_json

PROTOCOLS = st.integers(0, 5)
KEYS = st.text() | st.integers(-(2**40), 2**40) | st.tuples(st.integers(0, 9), st.text(max_size=3))
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=15,
)
NUMBER_TYPES = st.sampled_from(["?", "u1", "i2", ">i4", "i8", "f2", "f4", ">f4", "f8"])


def load(data):
    return ValueReader(ReadBudget()).read(parse(data, ReadBudget()))


def load_array(data):
    return as_array(parse(data, ReadBudget()), ReadBudget())


@given(PLAIN, PROTOCOLS)
def test_plain_data_comes_back_as_it_was(value, protocol):
    assert repr(load(pickle.dumps(value, protocol))) == repr(value)


@given(arrays.arrays(NUMBER_TYPES, arrays.array_shapes(min_dims=0, min_side=0)), PROTOCOLS, st.data())
def test_arrays_come_back_as_they_were(array, protocol, data):
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    read = load_array(pickle.dumps(array, protocol))
    assert (read.shape, read.dtype) == (array.shape, array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(read, array)


@given(PLAIN, PROTOCOLS, st.data())
def test_a_changed_byte_gives_data_or_a_refusal(value, protocol, data):
    content = bytearray(pickle.dumps([value, np.arange(3.0)], protocol))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(Unreadable):
        assert not callable(load(bytes(content)))


@pytest.mark.parametrize(
    "module", ["numpy.core.multiarray", "numpy._core.multiarray", "numpy.core._multiarray_umath"]
)
def test_the_names_of_every_numpy_are_known(module):
    node = crafting.array(np.float32([1, 2]))
    node.function.module = module
    assert load_array(dumps(node)).tolist() == [1, 2]


def test_an_array_written_by_ray_s_own_cloudpickle():
    maker = "ray.cloudpickle.cloudpickle_fast._numpy_frombuffer"
    node = call(maker, np.float32([1, 2]).tobytes(), crafting.dtype("f4"), (2,), "C")
    assert load_array(dumps(node)).tolist() == [1, 2]


def test_a_large_array_is_a_view_of_the_file():
    data = pickle.dumps(np.ones(10_000), 4)
    assert np.shares_memory(load_array(data), np.frombuffer(data, np.uint8))


def test_python_2_strings_serve_as_text_and_as_bytes():
    data = (
        b"(dp0\nS'w'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\np3\n(I0\ntS'b'\ntRp4\n"
        b"(I1\n(I2\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'\\x00\\x00\\x80?\\x00\\x00\\x00@'\ntbs."
    )
    assert load(data)["w"].tolist() == pickle.loads(data, encoding="latin1")["w"].tolist() == [1, 2]


@pytest.mark.parametrize("protocol", range(6))
def test_containers_of_the_standard_library_become_plain_ones(protocol):
    value = [collections.OrderedDict(b=1, a=2), collections.defaultdict(int, c=3), {4}, np.float32(0.5)]
    assert load(pickle.dumps(value, protocol)) == [{"b": 1, "a": 2}, {"c": 3}, [4], 0.5]


@pytest.mark.parametrize("protocol", range(6))
def test_other_objects_are_known_only_by_name(protocol):
    value = [collections.Counter, collections.UserString("x"), np.array([None])]
    named = load(pickle.dumps(value, protocol, fix_imports=False))
    assert named[:2] == [Named("collections", "Counter"), Named("collections", "UserString")]
    assert isinstance(named[2], Named)


def test_a_cycle_is_broken():
    config = {"a": 1}
    config["self"] = config
    assert load(pickle.dumps(config)) == {"a": 1, "self": Named("", "cycle")}


@pytest.mark.parametrize("data", recorded_parts("classes"))
def test_a_class_stored_by_value_keeps_its_name(data):
    assert load(data).name == "KitchenNet"


@pytest.mark.parametrize("part", recorded_parts("tensors"))
def test_tensors_are_read_without_torch(part):
    array = load_array(part["pickle"])
    assert (array.tolist(), array.dtype.name) == (part["values"], part["dtype"])


@pytest.mark.parametrize("kind", ["torch.FloatStorage", "torch.cuda.FloatStorage"])
def test_a_tensor_from_a_gpu_is_read_like_any_other(kind):
    stored = crafting.storage(np.float32([1, 2, 3]), "cuda:0", kind)
    assert load_array(dumps(crafting.tensor(stored, 1, (2,), (1,)))).tolist() == [2, 3]


@pytest.mark.parametrize(("offset", "shape", "strides"), [(3, (1,), (1,)), (0, (2,), (3,)), (2, (2,), (-1,))])
def test_a_tensor_cannot_reach_outside_its_storage(offset, shape, strides):
    with pytest.raises(Unreadable, match="damaged"):
        load_array(dumps(crafting.tensor(crafting.storage(np.float32([1, 2, 3])), offset, shape, strides)))


def test_a_tensorflow_variable_gives_its_value():
    partial = call("functools.partial")
    partial.state = (None, (), {"initial_value": np.float32([3, 4]), "name": "w"}, None)
    assert load_array(dumps(crafting.Call(partial, ()))).tolist() == [3, 4]


@pytest.mark.parametrize("part", recorded_parts("spaces"))
def test_spaces_of_each_gym_are_read(part):
    assert [load(data) for data in part["pickles"]] == [from_json(part["space"])] * len(part["pickles"])


def test_a_flattened_space_gives_the_original():
    flat = crafting.box([-1] * 3, [1] * 3, original_space=crafting.discrete(3))
    assert str(load(dumps(flat))) == "Discrete(3)"


def test_an_unsupported_space_says_so():
    simplex = call("ray.rllib.utils.spaces.simplex.Simplex", shape=(3,), dtype=None, np_random=None, dim=3)
    space = load(dumps(simplex))
    assert isinstance(space, UnusableSpace) and "Simplex" in space.reason
