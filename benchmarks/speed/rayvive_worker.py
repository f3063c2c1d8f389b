"""rayvive, and the bare onnxruntime call inside it. Arguments: `start` or `serve`, the job, the agent."""

from __future__ import annotations

import json
import sys
from functools import partial
from typing import Any

import numpy as np

import rayvive
from benchmarks.speed.old_stack import serving


def start(job: dict[str, Any], path: str) -> None:
    shape = tuple(job["obs_shape"])
    policy = rayvive.load(path, **job["hints"]).policy()
    policy.episode().act(np.zeros(shape, np.float32))
    serving.reply(serving.peak_memory())


def serve(job: dict[str, Any], path: str) -> None:
    from rayvive.graph.preprocessing import from_raw_vector
    from rayvive.runtime.session import BoundBuffers, Session

    policy = rayvive.load(path).policy()
    obs, batches, logits = serving.recorded_inputs(job)
    session = Session(from_raw_vector(policy.spec), batch=1)
    buffers = BoundBuffers(session)
    buffers.rows["obs"][...] = obs.ravel()
    calls = {
        "act": partial(policy.episode().act, obs),
        "step": partial(policy.step, obs, policy.initial_state()),
        "bare": partial(session.onnxruntime.run_with_iobinding, buffers.binding),
    }
    for size, batch in batches.items():
        calls[f"batch {size}"] = partial(policy.step_batch, batch, policy.initial_state(size))
    calls["two threads"] = partial(calls["batch 256"], threads=2)
    serving.check_logits(calls["step"]().logits, logits)
    serving.check_logits(calls["batch 32"]().logits[0], logits)
    serving.serve(calls)


if __name__ == "__main__":
    {"start": start, "serve": serve}[sys.argv[1]](json.loads(sys.argv[2]), sys.argv[3])
