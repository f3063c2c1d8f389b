"""Uses the core of Ray 0.8.5 as scripts did. Its last line gives each outcome as JSON."""

import json
import time

import numpy as np
import ray
from ray.exceptions import RayActorError, RayTaskError, RayTimeoutError
from ray.utils import binary_to_hex

addresses = ray.init(
    num_cpus=2,
    memory=200 * 2**20,
    object_store_memory=100 * 2**20,
    redis_max_memory=20 * 2**20,
    driver_object_store_memory=None,
    include_webui=False,
    webui_host="127.0.0.1",
    lru_evict=False,
)


@ray.remote(num_return_vals=2)
def divide(number, by):
    return divmod(number, by)


@ray.remote
def wait_long():
    time.sleep(60)


@ray.remote(max_reconstructions=0, memory=50 * 2**20)
class Counter:
    def __init__(self):
        self.count = 0

    @ray.method(num_return_vals=2)
    def add(self, amount):
        self.count += amount
        return self.count, ray.__version__


def raised(function):
    try:
        function()
    except (RayActorError, RayTaskError, RayTimeoutError) as error:
        kinds = {"actor": RayActorError, "task": RayTaskError, "timeout": RayTimeoutError}
        return [name for name, kind in kinds.items() if isinstance(error, kind)]
    return None


def refusal(function):
    try:
        function()
    except Exception as error:
        return str(error)
    return None


counter = Counter.options(is_direct_call=True, num_cpus=0).remote()
ray.util.register_actor("counter", counter)
named = ray.util.get_actor("counter")
stored, slow = ray.put(np.arange(3), weakref=True), wait_long.remote()
same = {
    "version": ray.__version__,
    "address": addresses["redis_address"].startswith(ray.services.get_node_ip_address()),
    "returns": ray.get(divide.remote(7, 2)),
    "returns by _remote": ray.get(divide._remote(args=[9, 2], num_return_vals=1)),
    "method returns": ray.get(counter.add.remote(2)),
    "named actor": ray.get(named.add.remote(3)),
    "object": [isinstance(stored, ray.ObjectID), ray.get(stored).tolist()],
    "wait": [len(part) for part in ray.wait([stored, slow], 2, 0.1)],
    "timeout": raised(lambda: ray.get(slow, 0.1)),
    "task error": raised(lambda: ray.get(divide.remote(1, 0))),
    "killed": raised(lambda: (ray.kill(counter), time.sleep(1), ray.get(counter.add.remote(1)))),
    "cpus": ray.cluster_resources()["CPU"],
    "memory": ray.ray_constants.from_memory_units(ray.cluster_resources()["memory"]),
    "iterator": sorted(ray.util.iter.from_range(4, num_shards=1).for_each(lambda x: x * x).gather_sync()),
    "hex": binary_to_hex(b"ray"),
}
refused = {
    "redis": refusal(lambda: ray.worker.global_worker.redis_client.ping()),
    "table": refusal(lambda: ray.jobs()),
    "base class": refusal(lambda: type("Saved", (ray.actor.Checkpointable,), {})),
    "helper": refusal(lambda: ray.experimental.get((stored,))),
    "module": refusal(lambda: __import__("ray.projects")),
    "init": refusal(lambda: ray.init(ignore_reinit_error=True, object_id_seed=1)),
}
ray.shutdown()
print(json.dumps({"same": same, "refused": refused}))
