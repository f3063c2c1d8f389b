import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from rllib.support import initial_state, mapped, small_policy

import rayvive
from rayvive import MissingDependency, RayviveError
from rayvive.graph.model import Node
from rayvive.graph.policy_spec import ObservationFilter, Preprocessing
from rayvive.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

pytestmark = pytest.mark.needs("ray", "torch")

FILTER = ObservationFilter(np.array([1e6, -3.0, 0.1]), np.array([1e-3, 2.0, 1e-8]), clip=50.0)
NEAR_THE_MEAN = np.array([[[1e6 + 1e-3, -2.0, 0.1], [1e6 - 2e-3, -4.0, 0.1]]])


def filtered_policy():
    return small_policy(Box((3,), dtype="float64"), recurrent=True, filter=FILTER)


def sequence(module, obs=NEAR_THE_MEAN):
    zeros = np.zeros(obs.shape[:2])
    return {"obs": obs, "prev_actions": zeros, "prev_rewards": zeros, "state_in": initial_state(module)}


def logits(module, batch):
    return module.forward_inference(batch)["action_dist_inputs"].cpu().numpy()


def test_it_is_rllibs_own_kind_of_module():
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.torch import TorchRLModule

    module = rayvive.rllib.to_rl_module(filtered_policy())
    assert type(module) is rayvive.rllib.StepGraphModule
    assert isinstance(module, TorchRLModule) and isinstance(module, ValueFunctionAPI)
    assert any(np.array_equal(buffer, FILTER.mean) for buffer in module.buffers())


def test_a_filter_keeps_a_small_spread_beside_a_large_mean():
    policy = filtered_policy()
    module = rayvive.rllib.to_rl_module(policy)
    expected = policy.step(NEAR_THE_MEAN[0, 0], policy.initial_state()).logits
    np.testing.assert_allclose(logits(module, sequence(module))[0, 0], expected, atol=1e-5)
    rounded = NEAR_THE_MEAN.astype(np.float32)
    in_two_parts = {**sequence(module, rounded), "obs_remainder": np.float32(NEAR_THE_MEAN - rounded)}
    np.testing.assert_allclose(logits(module, in_two_parts)[0, 0], expected, atol=1e-5)


def test_padding_does_not_go_through_the_filter():
    policy = small_policy(Box((3,)), filter=replace(FILTER, clip=None))
    obs = np.stack([NEAR_THE_MEAN[0, 0], np.zeros(3)])[None]
    found = logits(rayvive.rllib.to_rl_module(policy), {"obs": obs, "seq_lens": np.array([1])})
    np.testing.assert_allclose(found[0], [policy.step(obs[0, 0]).logits, [0, 0]], atol=1e-5)


@pytest.mark.parametrize("one_hot", [False, True])
def test_any_space_is_read_as_gymnasium_flattens_it(one_hot):
    import gymnasium

    from rayvive.rllib.columns import flat_observation

    inner = Tuple((Discrete(3), MultiBinary((2, 2)), Box((), -1, 1)))
    space = Dict((("a", MultiDiscrete((2, 4))), ("b", inner), ("c", Box((2, 1), -1, 1))))
    policy = small_policy(space, preprocessing=Preprocessing(one_hot_multi_discrete=one_hot))
    module = rayvive.rllib.to_rl_module(policy)
    policy.observation_space.seed(0)
    for obs in (policy.observation_space.sample() for _ in range(5)):
        flat = gymnasium.spaces.flatten(policy.observation_space, obs)
        assert flat.shape == module.observation_space.shape
        np.testing.assert_array_equal(flat_observation(space, obs), flat)
        np.testing.assert_allclose(logits(module, {"obs": flat[None]})[0], policy.step(obs).logits, atol=1e-6)
        by_name = mapped(lambda member: np.asarray(member)[None], dict(reversed(obs.items())))
        np.testing.assert_array_equal(logits(module, {"obs": by_name}), logits(module, {"obs": flat[None]}))


@pytest.mark.parametrize(
    "names", [("config.0.weight", "config.0.bias"), ("forward", "a.b/c:0"), ("x", "x.y")]
)
def test_parameters_have_the_checkpoints_names_whatever_those_are(names):
    module = rayvive.rllib.to_rl_module(small_policy(names=names))
    assert set(dict(module.named_parameters())) == set(module.state_dict()) == set(names)
    assert logits(module, {"obs": np.ones((1, 3))}).shape == (1, 2)


def test_a_state_that_does_not_fit_is_refused_whole():
    module = rayvive.rllib.to_rl_module(small_policy())
    before = module.get_state()
    zeros = {name: np.zeros_like(array) for name, array in before.items()}
    faulty = {
        "'value/kernel' is missing": {"logits/kernel": zeros["logits/kernel"]},
        "'other' is unknown": {**zeros, "other": np.zeros(1)},
        r"has shape \(1,\), not \(3, 1\)": {**zeros, "value/kernel": np.zeros(1)},
    }
    for message, state in faulty.items():
        with pytest.raises(RayviveError, match=message):
            module.set_state(state)
        np.testing.assert_equal(module.get_state(), before)
    module.set_state(zeros)
    np.testing.assert_equal(module.get_state(), zeros)
    assert before["logits/kernel"].any()


@pytest.mark.parametrize("send", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_arrives_whole_and_leaves_the_sender_alone(send):
    policy = filtered_policy()
    module = rayvive.rllib.to_rl_module(policy)
    module.set_state({name: 2 * array for name, array in module.get_state().items()})
    before, received = logits(module, sequence(module)), send(module)
    assert (received.observation_space, received.action_space) == (
        policy.observation_space,
        policy.action_space,
    )
    np.testing.assert_array_equal(logits(received, sequence(received)), before)
    received.set_state({name: 0 * array for name, array in received.get_state().items()})
    received.to("meta")
    np.testing.assert_array_equal(logits(module, sequence(module)), before)
    np.testing.assert_equal(policy.spec.graph.weights, filtered_policy().spec.graph.weights)


def test_a_trained_module_goes_back_to_an_agent(tmp_path):
    import torch

    module = rayvive.rllib.to_rl_module(filtered_policy())
    before = logits(module, sequence(module))
    module.forward_train(sequence(module))["action_dist_inputs"].sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    rayvive.rllib.to_agent(module).save(tmp_path / "tuned")
    policy = rayvive.load(tmp_path / "tuned").policy()
    found = policy.step(NEAR_THE_MEAN[0, 0], policy.initial_state()).logits
    np.testing.assert_allclose(found, logits(module, sequence(module))[0, 0], atol=1e-5)
    assert not np.allclose(found, before[0, 0], atol=1e-2)

    module.set_state({name: np.nan * array for name, array in module.get_state().items()})
    with pytest.raises(RayviveError, match="training diverged"):
        rayvive.rllib.to_agent(module)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros((1, 2, 4))}, r"'obs' is \(1, 2, 4\)"),
        ({"obs": {"nested": np.zeros(3)}}, "gymnasium.spaces.flatten"),
        ({"prev_actions": np.zeros((1, 2, 2))}, "not one-hot"),
        ({"prev_rewards": None}, "no column 'prev_rewards'"),
        ({"state_in": None}, "no column 'state_in'"),
        ({"state_in": {"state_0": np.zeros(4)}}, r"'state_0' with shape \(1, 4\)"),
    ],
)
def test_a_batch_that_does_not_fit_is_named(change, message):
    module = rayvive.rllib.to_rl_module(filtered_policy())
    batch = {name: column for name, column in {**sequence(module), **change}.items() if column is not None}
    with pytest.raises(RayviveError, match=message):
        module.forward_inference(batch)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Hardmax", {}, "the operator Hardmax"),
        ("Softmax", {"heat": 2}, "heat"),
        ("Cast", {"to": 8}, "type 8"),
    ],
)
def test_what_torch_cannot_run_is_refused_at_once(op, attributes, message):
    spec = small_policy().spec
    nodes = [
        Node(op, n.inputs, n.outputs, attributes) if "logits" in n.outputs else n for n in spec.graph.nodes
    ]
    with pytest.raises(RayviveError, match=message):
        rayvive.rllib.to_rl_module(
            rayvive.Policy(replace(spec, graph=replace(spec.graph, nodes=tuple(nodes))))
        )


def test_an_operator_that_torch_gets_wrong_is_caught(monkeypatch):
    from rayvive.torch_graph.registry import OPERATORS

    monkeypatch.setitem(OPERATORS, "Tanh", OPERATORS["Sigmoid"])
    with pytest.raises(RayviveError, match="another 'logits' than in onnxruntime"):
        rayvive.rllib.to_rl_module(small_policy(recurrent=True))


def test_an_absent_device_is_named():
    with pytest.raises(MissingDependency, match="cuda:99 is absent"):
        rayvive.rllib.to_rl_module(small_policy(), device="cuda:99")
    with pytest.raises(MissingDependency, match="cuda:99 is absent"):
        rayvive.rllib.to_rl_module(small_policy()).to("cuda:99")
    with pytest.raises(RayviveError, match="'gpu' is no torch device"):
        rayvive.rllib.to_rl_module(small_policy(), device="gpu")
