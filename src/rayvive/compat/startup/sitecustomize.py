"""Installs the old API in a child Python, as its parent has it: a reloader's, or multiprocessing's.

Any Python on the machine may start with this file, so it uses no recent syntax.
"""

import os
import re
import sys


def _inherit():  # type: ignore[no-untyped-def]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    prefix, release, metal = (os.environ.get("RAYVIVE_OLD_API", "").split("\n") + ["", ""])[:3]  # noqa: RUF005
    command = " ".join(getattr(sys, "orig_argv", [])[1:4])
    if re.search(r"(^|[/ ])rayvive(\.| |$)", command):  # our own commands decide for themselves
        os.environ.pop("RAYVIVE_OLD_API", None)
    elif prefix == sys.prefix:
        sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(here))))
        from rayvive.compat import install

        sys.path.pop()
        install(release or None, allow_metal=bool(metal))

    # The machine may have a sitecustomize of its own, which this one has hidden.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _inherit()  # type: ignore[no-untyped-call]
