"""A worker's side of the benchmark. It runs on Python 3.7 as well as on today's."""

import json
import sys
import time

import numpy as np

BATCH_SIZES = (32, 256)


def recorded_inputs(job):
    """One observation, a batch of each size, and the first step's logits."""
    with np.load(job["recording"]) as recording:
        observations, logits = recording["obs"].astype(np.float32), recording["logits"][0]
    batches = {size: observations[np.arange(size) % len(observations)] for size in BATCH_SIZES}
    return observations[0], batches, logits


def check_logits(ours, recorded):
    np.testing.assert_allclose(ours, recorded, rtol=1e-4, atol=1e-4)


def reply(answer):
    print("reply " + json.dumps(answer), flush=True)


def serve(calls):
    """For each request, repeat one call for a while and give its median time in seconds."""
    reply("ready")
    for line in sys.stdin:
        name, seconds = json.loads(line)
        call, clock, times = calls[name], time.perf_counter, []
        call()
        deadline = clock() + seconds
        while len(times) < 5 or clock() < deadline:
            start = clock()
            call()
            times.append(clock() - start)
        reply(float(np.median(times)))


def peak_memory():
    """This process's largest resident size, in bytes."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
