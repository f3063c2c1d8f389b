"""The faster kernels give what torch's own operators give, gradients included."""

import numpy as np
import pytest

pytestmark = pytest.mark.needs("torch")


def random_leaves(*shapes, device="cpu"):
    import torch

    return [(0.2 * torch.randn(shape, device=device)).requires_grad_() for shape in shapes]


def assert_as_in_float64(function, reference, inputs, orders=1):
    """Compares the results, and then the gradients of their squares, `orders` times over."""
    import torch

    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    sides = [(function(*inputs), inputs), (reference(*exact), exact)]
    for order in range(orders + 1):
        for found, expected in zip(sides[0][0], sides[1][0], strict=True):
            assert found.dtype == torch.float32
            assert (found - expected).abs().max() <= 2e-5 * expected.abs().max()
        if order < orders:
            losses = [(sum(y.square().sum() for y in ys), xs) for ys, xs in sides]
            sides = [
                (torch.autograd.grad(loss, xs, create_graph=order + 1 < orders), xs) for loss, xs in losses
            ]


def test_a_large_dense_layer_to_the_second_derivative():
    import torch

    from rayvive.torch_graph.cpu_kernels import affine, tanh

    torch.manual_seed(0)
    inputs = random_leaves((128, 200), (200, 256), (256,))
    assert_as_in_float64(
        lambda *x: [tanh(affine(*x))], lambda x, w, b: [(x @ w + b).tanh()], inputs, orders=2
    )
    x, w, b = (tensor.detach() for tensor in inputs)
    found = torch.func.grad(lambda w: tanh(affine(x, w, b)).sum())(w)
    np.testing.assert_allclose(found, x.T @ (1 - (x @ w + b).tanh() ** 2), atol=1e-4)


def step_by_step(x, h, c, w, r, bias):
    import torch

    outputs = []
    for row in x.unflatten(0, (len(h), -1)).unbind(1):
        i, f, g, o = (row @ w.T + h @ r.T + bias).chunk(4, 1)
        i, f, o = ((0.6 * z + 0.5).clamp(0, 1) for z in (i, f, o))
        c = f * c + i * g.tanh()
        outputs.append(h := o * c.tanh())
    return torch.stack(outputs, 1).flatten(0, 1), h, c


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("batch", "steps", "size"), [(1, 1, 4), (1, 5, 4), (3, 1, 4), (12, 20, 32), (8, 3, 256)]
)
def test_hard_gates_over_two_chained_calls(batch, steps, size, device):
    import torch

    from rayvive.torch_graph.ops_lstm import sequence_lstm

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")

    def twice(lstm):
        return lambda x, h, c, *weights: lstm(x, *lstm(x, h, c, *weights)[1:], *weights)

    torch.manual_seed(0)
    shapes = [(batch * steps, 7), (batch, size), (batch, size), (4 * size, 7), (4 * size, size), (4 * size,)]
    ours = twice(lambda *x: sequence_lstm(*x, hard_gates=(0.6, 0.5)))
    assert_as_in_float64(ours, twice(step_by_step), random_leaves(*shapes, device=device))
