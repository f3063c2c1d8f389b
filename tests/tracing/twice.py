"""Does each thing twice in one process, which the shim then owns. Run by test_wrapped_once.py."""

import importlib
import runpy
import sys
from pathlib import Path

from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.loading import build_agent
from rayvive.real_ray.verify import read_case, replay
from rayvive.stubs import active_release, hook
from rayvive.stubs.inert import Placeholder
from rayvive.stubs.table import TABLE
from rayvive.tracing.sources import RegisteredModels

case = read_case(Path(sys.argv[1]))
((policy_id, recording),) = case.recordings.items()
saved = read_checkpoint(case.agent_path, Hints({"tensorflow_version": 2}))

hook.install((0, 8, 5))
finders = list(sys.meta_path)
hook.install((2, 0, 0))
assert (sys.meta_path, active_release.current().version) == (finders, (0, 8, 5))

for module, names in TABLE.items():
    for name in names:
        assert not isinstance(getattr(importlib.import_module(module), name), Placeholder), (module, name)

tf = importlib.import_module("tensorflow")


def what_tracing_replaces():
    rnn = importlib.import_module("tf_keras.src.backend").rnn
    return rnn, tf.keras.layers.LSTM.__init__, tf.cond, tf.scan, tf.Tensor.__eq__, tf.executing_eagerly()


before, graphs = what_tracing_replaces(), []
for _ in range(2):
    runpy.run_path(str(case.model_file))
    policy = build_agent(saved, RegisteredModels()).policy(policy_id)
    assert replay(policy, recording).matches
    assert what_tracing_replaces() == before
    graph = policy.spec.graph
    graphs.append((sorted(node.op for node in graph.nodes), sorted(graph.weights), graph.inputs))
assert graphs[0] == graphs[1]
print("same")
