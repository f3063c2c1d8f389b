"""The floor of acting: onnxruntime's call alone, on buffers that are bound already."""

from __future__ import annotations

from collections.abc import Callable

import rayvive
from rayvive.graph.model import VALUE
from rayvive.graph.preprocessing import from_raw_vector
from rayvive.runtime.session import BoundBuffers, Session


def bare_call(policy: rayvive.Policy, with_value: bool) -> Callable[[], None]:
    graph = from_raw_vector(policy.spec)
    session = Session(graph.pruned(name for name in graph.outputs if with_value or name != VALUE), batch=1)
    buffers = BoundBuffers(session)
    return lambda: session.onnxruntime.run_with_iobinding(buffers.binding)
