#!/usr/bin/env python3
"""Read the default settings of real Ray releases, and rewrite src/rayvive/releases/defaults.json.

Example: release_defaults.py build/stacks/2.9.3/bin/python

What each given Python's Ray prints is added to tests/releases/real_defaults.json.xz, against which the tests
check `rayvive run`. The table is then made from all of that.
"""

import json
import lzma
import subprocess
import sys
from pathlib import Path

from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.defaults import ABSENT, COMMON
from rayvive.releases.history import as_version

ROOT = Path(__file__).resolve().parents[1]
PRINTER = ROOT / "tests" / "releases" / "old_stack" / "print_defaults.py"
REAL = ROOT / "tests" / "releases" / "real_defaults.json.xz"
TABLE = ROOT / "src" / "rayvive" / "releases" / "defaults.json"


def read_real():
    """Return the defaults that each real release printed, by release."""
    return json.loads(lzma.decompress(REAL.read_bytes()))


def by_path(config):
    """Flatten a config to keys such as `model/dim`, with None in place of each object."""
    config = json.loads(json.dumps(config).replace('"<object>"', "null"))
    return {f"model/{key}": value for key, value in config.pop("model").items()} | config


def table(real):
    """Return the text of defaults.json, which holds a value only where a release changed it."""
    recorded, settings = {}, {}
    for release in sorted(real, key=as_version):
        common = by_path(real[release]["COMMON_CONFIG"])
        sections = {"common": common}
        for name in (name for name in REPRODUCED if name in real[release]):
            own = dict.fromkeys(common, ABSENT) | by_path(real[release][name])
            sections[name] = {key: x for key, x in own.items() if repr(x) != repr(common.get(key, ABSENT))}
        for name, values in sections.items():
            recorded.setdefault(name, []).append(release)
            section, unlisted = settings.setdefault(name, {}), ABSENT if name == "common" else COMMON
            for key in {**section, **values}:
                history, value = section.setdefault(key, {}), values.get(key, unlisted)
                if repr(value) != repr([unlisted, *history.values()][-1]):
                    history[release] = value

    def lines(rows):
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(rows[key])}" for key in sorted(rows))

    blocks = ",\n".join(f' "{name}": {{\n{lines(section)}\n }}' for name, section in settings.items())
    return f'{{"recorded": {{\n{lines(recorded)}\n}},\n"settings": {{\n{blocks}\n}}}}\n'


if __name__ == "__main__":
    real = read_real()
    for python in sys.argv[1:]:
        real |= json.loads(subprocess.check_output([python, PRINTER, *REPRODUCED]).splitlines()[-1])
    REAL.write_bytes(lzma.compress(json.dumps(real, sort_keys=True).encode()))
    TABLE.write_text(table(read_real()))  # with its keys sorted, as stored
