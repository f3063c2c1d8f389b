"""Opens, runs, converts and describes each path from standard input, in 1 GiB and 20 s of CPU time.

Each gets a forked child, so that the imports are paid for once, and answers with one line of JSON.
"""

import io
import json
import os
import resource
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import onnxruntime  # noqa: F401

import rayvive
import rayvive.networks.build
from rayvive.cli.main import cli


def attempt(path, hints, output):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            agent = rayvive.load(path, **hints)
            agent.policy().episode().act(np.zeros(agent.policy().spec.observation_space.shape))
            agent.save(Path(output) / "converted")
        except rayvive.RayviveError as error:
            return str(error)
    with redirect_stdout(listing := io.StringIO()), redirect_stderr(listing), suppress(SystemExit):
        cli(["inspect", path])
    return "\n".join(["loaded", *(str(note.message) for note in notes), listing.getvalue()])


for line in sys.stdin:
    if os.fork() == 0:
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        outcome = attempt(*json.loads(line))
        print(json.dumps({"outcome": outcome, "imported": "this" in sys.modules}), flush=True)
        os._exit(0)
    if status := os.wait()[1]:
        print(json.dumps({"died": status}), flush=True)
