"""Imports modules on a stack's own Python, and writes why each one fails: import_check.py RESULT MODULE..."""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    failures = {}
    for module in ["ray.rllib", *sys.argv[2:]]:
        print("Importing", module, flush=True)  # so that a crash names it
        try:
            importlib.import_module(module)
        except BaseException as error:
            failures[module] = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    with open(sys.argv[1], "w") as result:
        json.dump(failures, result)
    os._exit(0)  # a simulator may leave threads that never end
