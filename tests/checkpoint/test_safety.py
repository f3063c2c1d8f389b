"""A stranger's files are refused or ignored, within 1 GiB and 20 s, and nothing else happens."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoint.hostile import INPUTS
from checkpoint.samples import SPACES, fingerprint
from places import ROOT

from rayvive.checkpoint import limits
from rayvive.runtime import manifest

# The caller's spaces would outrank these.
IN_A_SPACE = {"terabytes in a space"}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Where archives are unpacked."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def open_capped(scratch):
    command = [sys.executable, Path(__file__).with_name("capped.py")]
    # Each thread of the BLAS library reserves address space, which the cap counts.
    environment = {**os.environ, "TMPDIR": str(scratch), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as child:

        def ask(*paths):
            print(json.dumps(paths, default=str), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield ask


@pytest.mark.parametrize("name", INPUTS)
def test_hostile_input(name, trial, scratch, open_capped, tmp_path_factory):
    make, expected = INPUTS[name]
    path = make(trial) or trial
    config = trial / "given.yaml" if (trial / "given.yaml").exists() else None
    hints = {} if name in IN_A_SPACE else SPACES
    before, output = fingerprint(trial.parent), tmp_path_factory.mktemp("output")
    (output / "a" / "b").mkdir(parents=True)

    answer = open_capped(path, {**hints, "config": config}, output / "a" / "b")

    assert "died" not in answer and not answer["imported"]
    assert expected in answer["outcome"]
    assert answer["outcome"].replace("\n", "").isprintable()
    assert fingerprint(trial.parent) == before
    assert not [path for path in scratch.iterdir() if path.name.startswith(("rayvive", "escaped"))]
    written = [path for path in output.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(output / "a" / "b" / "converted") for path in written)


def test_the_manual_states_each_limit():
    table = (ROOT / "docs" / "limits.md").read_text().partition("## Limits")[2]
    for name, limit in {**vars(limits), **vars(manifest)}.items():
        if name.startswith(("MAX_", "ARRAY_", "ARCHIVE_")):
            units = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30} if name.endswith("_BYTES") else {"": 1}
            forms = [
                f" {round(limit / size):,} {unit}".rstrip() for unit, size in units.items() if limit >= size
            ]
            assert any(form in table for form in forms), name
