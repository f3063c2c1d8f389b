"""Starts Ray and an actor. Its last line gives the node's address and those that are listened on, as JSON.

usage: listen.py local|cluster
"""

import json
import os
import subprocess
import sys
import time

import ray
from round_trip import listeners


@ray.remote
class Echo:
    def echo(self, value):
        return value


if sys.argv[1] == "cluster":
    start = [os.path.join(os.path.dirname(sys.executable), "ray"), "start", "--head", "--num-cpus=1"]
    head = subprocess.Popen([*start, "--object-store-memory=100000000", "--block"])
    time.sleep(10)
    ray.init(address="auto")
else:
    ray.init(num_cpus=1, object_store_memory=10**8)
actor = Echo.remote()
assert ray.get(actor.echo.remote(1)) == 1
time.sleep(3)  # the agents start late
print(json.dumps({"node": ray.nodes()[0]["NodeManagerAddress"], "listens": listeners()}), flush=True)
