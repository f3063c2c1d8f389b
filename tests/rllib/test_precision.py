"""Modules compute in full float32, and leave torch's TF32 settings as they were."""

import numpy as np
import pytest
from cases import load_case
from places import AGENTS, ROOT
from rllib.support import columns, initial_state, small_policy

import rayvive
from rayvive.real_ray.verify import TOLERANCE, relative_error

pytestmark = pytest.mark.needs("ray", "torch")

WITH_CUDNN = [
    AGENTS / "ray084_ppo_lstm_prev_action_reward",
    ROOT / "tests/recorded/ray2_10_0_new_ppo_conv",
]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr("rayvive.torch_graph.precision.DEVICES_WITH_TF32", {"cpu"})


def settings():
    from torch import backends

    return [each.fp32_precision for each in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)]


def logits_and_gradients(folder, device="cpu"):
    case, agent = load_case(folder)
    module, (recording,) = rayvive.rllib.to_rl_module(agent.policy(), device=device), case.recordings.values()
    batch = {**columns(agent.policy(), recording), "state_in": initial_state(module)}
    logits = module.forward_train(batch)["action_dist_inputs"][0]
    assert relative_error(logits.detach().cpu().numpy(), recording.arrays["logits"]) <= TOLERANCE
    logits.square().sum().backward()
    return {name: p.grad.cpu().numpy() for name, p in module.named_parameters() if p.grad is not None}


def test_tf32_is_off_in_both_passes_and_only_then(as_on_a_gpu, monkeypatch):
    import torch

    from rayvive.torch_graph.registry import OPERATORS, Operator

    module, before, seen = rayvive.rllib.to_rl_module(small_policy()), settings(), []

    def matmul(a, b):
        seen.append(settings())
        product = a @ b
        if product.requires_grad:
            product.register_hook(lambda _: seen.append(settings()))
        return product

    as_on_a_gpu()
    monkeypatch.setitem(OPERATORS, "MatMul", Operator(matmul))
    module = rayvive.rllib.StepGraphModule(**module.source.spaces(), model_config=module.model_config)
    seen.clear()
    outputs = module.forward_train({"obs": torch.ones(2, 3)})
    assert settings() == before
    (outputs["action_dist_inputs"].sum() + outputs["vf_preds"].sum()).backward()
    assert seen == [["ieee"] * 3] * 4
    assert settings() == before and before[:2] == ["tf32"] * 2 and torch.backends.cudnn.allow_tf32


def test_settings_are_restored_after_a_failure(as_on_a_gpu):
    import torch

    from rayvive.torch_graph.precision import in_full_precision

    as_on_a_gpu()
    before = settings()
    with pytest.raises(ZeroDivisionError):
        in_full_precision(lambda inputs: 1 / 0, {}, torch.device("cpu"))
    assert settings() == before


@pytest.mark.parametrize("folder", WITH_CUDNN, ids=lambda folder: folder.name)
def test_switching_tf32_off_leaves_the_gradients_alone(folder, as_on_a_gpu):
    expected = logits_and_gradients(folder)
    as_on_a_gpu()
    np.testing.assert_equal(logits_and_gradients(folder), expected)


@pytest.mark.parametrize("folder", WITH_CUDNN, ids=lambda folder: folder.name)
def test_on_a_gpu_with_torch_s_default_settings(folder):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    found = logits_and_gradients(folder, "cuda")
    for name, expected in logits_and_gradients(folder).items():
        np.testing.assert_allclose(found[name], expected, atol=TOLERANCE * np.abs(expected).max())
    assert torch.backends.cudnn.allow_tf32
