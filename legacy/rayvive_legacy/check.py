"""Checks a new stack: RLlib imports, Ray starts, and a worker runs a task.

usage: python -m rayvive_legacy.check [tf] [torch]
"""

import os
import subprocess
import sys
import tempfile

from rayvive_legacy.loopback import OpenToNetwork

_MODULES = {"tf": "tensorflow", "torch": "torch"}


def run_task() -> None:
    import ray

    has_webui = "0.7.7" <= ray.__version__ < "0.8.7"
    options = {"include_webui": False} if has_webui else {}
    if ray.__version__ >= "0.8.7":
        options["include_dashboard"] = False
    if ray.__version__ >= "2.":
        options["address"] = "local"
    # Short, since the path of a socket may have only about 100 characters.
    with tempfile.TemporaryDirectory(dir="/tmp" if os.access("/tmp", os.W_OK) else None) as folder:
        options["temp_dir" if ray.__version__ < "1." else "_temp_dir"] = folder
        try:
            ray.init(num_cpus=1, object_store_memory=100 * 2**20, **options)
            assert ray.get(ray.remote(lambda: 6 * 7).remote()) == 42
        except OpenToNetwork:  # the user is told when a script starts Ray
            pass
        finally:
            ray.shutdown()


def main() -> None:
    os.environ.pop("RAY_ADDRESS", None)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    modules = ["ray.rllib", "ray.tune", *(_MODULES[name] for name in sys.argv[1:])]
    # Side by side, since each takes seconds.
    with subprocess.Popen([sys.executable, "-I", "-c", f"import {', '.join(modules)}"]) as importing:
        run_task()
    sys.exit(importing.returncode)


if __name__ == "__main__":
    main()
