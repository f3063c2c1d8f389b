"""However a cell is written, a batch of sequences gives what stepping gives; only true LSTMs are fused."""

import numpy as np
import pytest

from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import OBS, state_in, state_out

pytestmark = pytest.mark.needs("torch")

SIZE, BATCH, STEPS = 3, 4, 5


class Network(GraphBuilder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.x = self.op("Tanh", self.dense(self.input(OBS, (2,)), 2, SIZE))

    def random(self, *shape):
        return self.weight(f"w{len(self._weights)}", self.rng.normal(0, 0.7, shape))

    def dense(self, x, inputs, outputs):
        return self.op("Gemm", x, self.random(inputs, outputs), self.random(outputs))

    def states(self, count=2):
        return [self.state(np.zeros(SIZE)) for _ in range(count)]

    def cell(self, i, f, g, o, c, gate="Sigmoid"):
        kept = self.op("Mul", c, self.op(gate, f))
        c = self.op("Add", self.op("Mul", self.op(gate, i), self.op("Tanh", g)), kept)
        return self.op("Mul", self.op(gate, o), self.op("Tanh", c)), c

    def keras_cell(self, x, h, c, gate="Sigmoid"):
        z = self.op("Add", self.dense(x, SIZE, 4 * SIZE), self.op("MatMul", h, self.random(SIZE, 4 * SIZE)))
        return self.cell(*self.split(z, [SIZE] * 4), c, gate)

    def finish(self, features, *state):
        return self.step_graph(self.dense(features, SIZE, 2), 2, self.dense(features, SIZE, 1), state)

    def batch_size(self, value):
        return self.op("Shape", value, end=1)


def keras(net, gate="Sigmoid"):
    h, c = net.keras_cell(net.x, *net.states(), gate)
    return net.finish(h, h, c)


def hard_sigmoid(net):
    return keras(net, "HardSigmoid")


def one_kernel_and_forget_bias(net):
    c, h = net.states()
    z = net.dense(net.concat([net.x, h]), 2 * SIZE, 4 * SIZE)
    i, g, f, o = (net.slice(z, k * SIZE, (k + 1) * SIZE) for k in range(4))
    h, c = net.cell(i, net.op("Add", f, 1.0), g, o, c)
    return net.finish(h, c, h)


def a_matrix_for_each_gate(net):
    h, c = net.states()
    gates = [net.op("Add", net.dense(h, SIZE, SIZE), net.dense(net.x, SIZE, SIZE)) for _ in range(4)]
    h, c = net.cell(*gates, c)
    return net.finish(h, h, c)


def split_after_the_sigmoid(net):
    h, c = net.states()
    z = net.op("Gemm", h, net.random(4 * SIZE, SIZE), net.dense(net.x, SIZE, 4 * SIZE), transB=1)
    i, f, _, o = net.split(net.op("Sigmoid", z), [SIZE] * 4)
    c = net.op("Add", net.op("Mul", f, c), net.op("Mul", i, net.op("Tanh", net.slice(z, 2 * SIZE, -SIZE))))
    h = net.op("Mul", o, net.op("Tanh", c))
    return net.finish(h, h, c)


def stacked(net):
    first = net.keras_cell(net.x, *net.states())
    second = net.keras_cell(first[0], *net.states())
    return net.finish(second[0], *first, *second)


def masked(net, by_data=False):
    old = net.states()
    lengths = net.op("ConstantOfShape", net.batch_size(old[0]), value=np.ones(1, np.float32))
    mask = net.op("Greater", net.slice(OBS, 0, 1) if by_data else net.reshape(lengths, [-1, 1]), 0.0)
    h, c = (net.op("Where", mask, *pair) for pair in zip(net.keras_cell(net.x, *old), old, strict=True))
    return net.finish(h, h, c)


def masked_by_data(net):
    return masked(net, by_data=True)


def hard_sigmoid_as_keras_writes_it(net):
    h, c = net.states()
    z = net.op("Add", net.dense(net.x, SIZE, 4 * SIZE), net.op("MatMul", h, net.random(SIZE, 4 * SIZE)))
    i, f, g, o = net.split(z, [SIZE] * 4)
    i, f, o = (
        net.op("Max", net.op("Min", net.op("Add", net.op("Mul", x, 0.6), 0.4), 1.0), 0.0) for x in (i, f, o)
    )
    h, c = net.cell(i, f, g, o, c, "Identity")
    return net.finish(h, h, c)


def two_kinds_of_gate(net):
    h, c = net.states()
    i, f, g, o = net.split(net.op("Add", *(net.dense(x, SIZE, 4 * SIZE) for x in (net.x, h))), [SIZE] * 4)
    h, c = net.cell(
        net.op("HardSigmoid", i),
        net.op("HardSigmoid", f, alpha=0.5),
        g,
        net.op("HardSigmoid", o),
        c,
        "Identity",
    )
    return net.finish(h, h, c)


def head_reads_the_cell(net):
    h, c = net.keras_cell(net.x, *net.states())
    return net.finish(net.op("Add", h, c), h, c)


def head_reads_the_old_state(net):
    old = net.states()
    h, c = net.keras_cell(net.x, *old)
    return net.finish(net.op("Add", h, old[0]), h, c)


def input_reads_the_state(net):
    h, c = net.states()
    h, c = net.keras_cell(net.op("Mul", net.x, h), h, c)
    return net.finish(h, h, c)


def states_swapped(net):
    h, c = net.keras_cell(net.x, *net.states())
    return net.finish(h, c, h)


def indices_by_row(net):
    """Row numbers worked out for all steps at once would be wrong inside the loop."""
    (h,) = net.states(1)
    count = net.op("Squeeze", net.batch_size(net.x))
    rows = net.reshape(net.op("Range", np.int64(0), count, np.int64(1)), [-1, 1])
    picked = net.op("GatherND", h, net.concat([rows, net.op("ArgMax", net.x, axis=1)]))
    h = net.op("Tanh", net.op("Add", net.x, net.reshape(picked, [-1, 1])))
    return net.finish(h, h)


def delay(net):
    return net.finish(*net.states(1), net.x)


FUSED = [keras, one_kernel_and_forget_bias, a_matrix_for_each_gate, split_after_the_sigmoid]
FUSED += [stacked, masked, hard_sigmoid, hard_sigmoid_as_keras_writes_it]
LOOPED = [two_kinds_of_gate, masked_by_data, head_reads_the_cell, head_reads_the_old_state]
LOOPED += [input_reads_the_state, states_swapped, indices_by_row, delay]


@pytest.mark.parametrize("write", FUSED + LOOPED)
def test_sequences_and_their_gradients_equal_single_steps(write):
    import torch

    from rayvive.rllib.cross_check import first_disagreement
    from rayvive.torch_graph.runners import StepGraphRunner
    from rayvive.torch_graph.sequences import FusedPlan

    graph = write(Network())
    runner, indices = StepGraphRunner(graph), range(len(graph.initial_state))
    assert isinstance(runner.plan, FusedPlan) == (write in FUSED)
    assert first_disagreement(graph, runner) is None

    torch.manual_seed(0)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in graph.weights.items()}
    obs, state = torch.randn(BATCH, STEPS, 2), {state_in(i): torch.randn(BATCH, SIZE) for i in indices}
    given = {**weights, **state, OBS: obs.flatten(0, 1)}
    whole, steps = runner(given), []
    for t in range(STEPS):
        steps.append(runner({**weights, **state, OBS: obs[:, t]}))
        state = {state_in(i): steps[-1][state_out(i)] for i in indices}
    heads = {name: torch.stack([s[name] for s in steps], 1).flatten(0, 1) for name in ("logits", "value")}

    def gradients(outputs):
        return torch.autograd.grad(sum(x.sin().sum() for x in outputs.values()), list(weights.values()))

    torch.testing.assert_close(whole, {**steps[-1], **heads}, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(gradients(whole), gradients({**steps[-1], **heads}), atol=1e-4, rtol=1e-4)
    on_meta = runner.to("meta")({name: tensor.to("meta") for name, tensor in given.items()})
    assert all(on_meta[name].is_meta and on_meta[name].shape == whole[name].shape for name in whole)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_hard_gated_backward_pass_fits_its_forward_pass(library, monkeypatch):
    import torch

    from rayvive.torch_graph import ops_lstm

    if library == "torch":
        monkeypatch.setattr(ops_lstm, "_NUMPY_DTYPES", ())
    torch.manual_seed(0)
    shapes = [(6, 2), (2, 3), (2, 3), (12, 2), (12, 3), (12,)]
    inputs = [torch.randn(shape, dtype=torch.float64).mul_(1.5).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(lambda *x: ops_lstm.sequence_lstm(*x, hard_gates=(0.2, 0.5)), inputs)
