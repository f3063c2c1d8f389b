"""Fill a site-packages folder with a stack for another machine, as a Docker stage needs it.

The core is the portable one, if the release has one.
Example: python -m rayvive.real_ray.stacks /out --release 0.8.5 --python 3.8 --machine linux-aarch64
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rayvive.errors import RayviveError
from rayvive.real_ray.stacks.catalogue import FRAMEWORKS, plan_stack, releases_here
from rayvive.real_ray.stacks.installers import platform_options
from rayvive.real_ray.stacks.packages import install_packages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("--release", required=True)
    parser.add_argument("--framework", choices=FRAMEWORKS, action="append")
    parser.add_argument("--python", required=True, help="the version of the Python that will use it")
    parser.add_argument("--machine", required=True, help="linux-x86_64 or linux-aarch64")
    given = parser.parse_args()
    try:
        release = plan_stack(given.release, machine=given.machine).release
        core = "portable" if release in releases_here("portable", given.machine) else "original"
        plan = plan_stack(release, given.framework or "tf", core, python=given.python, machine=given.machine)
        target = [f"--target={given.site}", *platform_options(plan.machine, plan.python)]
        install_packages(plan, given.site, target, print)
    except RayviveError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
