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
    from benchmarks.bare import bare_call

    policy = rayvive.load(path).policy()
    obs, batches, logits = serving.recorded_inputs(job)
    calls = {
        "act": partial(policy.episode().act, obs),
        "step": partial(policy.step, obs, policy.initial_state()),
        "bare": bare_call(policy, with_value=False),
        "bare with value": bare_call(policy, with_value=True),
    }
    for size, batch in batches.items():
        calls[f"batch {size}"] = partial(policy.step_batch, batch, policy.initial_state(size))
    calls["two threads"] = partial(calls["batch 256"], threads=2)
    serving.check_logits(calls["step"]().logits, logits)
    serving.check_logits(calls["batch 32"]().logits[0], logits)
    serving.serve(calls)


if __name__ == "__main__":
    {"start": start, "serve": serve}[sys.argv[1]](json.loads(sys.argv[2]), sys.argv[3])
