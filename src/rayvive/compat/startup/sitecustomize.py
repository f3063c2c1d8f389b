"""Installs the old API in a child Python, as its parent has it: a reloader's, or multiprocessing's.

Any Python on the machine may start with this file, so it uses no recent syntax.
"""

import json
import os
import sys


def _runs_rayvive():
    # type: () -> bool
    """Whether the program itself is one of our commands, which install what they need."""
    if sys.argv[0] != "-m":
        return os.path.basename(sys.argv[0]) == "rayvive"
    module = sys.orig_argv[-len(sys.argv)]  # or `-mNAME`, perhaps after other letters
    return (module.partition("m")[2] if module.startswith("-") else module).partition(".")[0] == "rayvive"


def _inherit():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    prefix, options = json.loads(os.environ.get("RAYVIVE_OLD_API") or "[null, null]")
    if prefix == sys.prefix and _runs_rayvive():
        del os.environ["RAYVIVE_OLD_API"]
    elif prefix == sys.prefix:
        sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(here))))
        from rayvive.compat import install

        sys.path.pop()
        install(**options)

    # The machine may have a sitecustomize of its own, which this one has hidden.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _inherit()
