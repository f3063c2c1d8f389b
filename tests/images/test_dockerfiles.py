import re
import runpy

import pytest
from places import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docker" / "generate.py"))
STAGE = re.compile(r"^FROM (?:--platform=(\S+) )?(\S+) AS (\S+)\n((?:(?!FROM ).*\n)*)", re.MULTILINE)


def stages():
    found = STAGE.findall((ROOT / "Dockerfile").read_text())
    return {name: (platform, parent, body) for platform, parent, name, body in found}


@pytest.mark.parametrize(("name", "architecture"), GENERATOR["ARCHITECTURES"].items())
def test_the_generated_files_are_current(name, architecture):
    assert (ROOT / name).read_text() == GENERATOR["render"](architecture), "run `make dockerfiles`"


def test_the_two_files_differ_only_in_the_architecture():
    files = [(ROOT / name).read_text().splitlines() for name in ("Dockerfile", "Dockerfile.arm64")]
    assert [pair for pair in zip(*files, strict=True) if pair[0] != pair[1]] == [
        ("ARG ARCH=${TARGETARCH}", "ARG ARCH=arm64")
    ]
    assert not [line for line in files[1] if re.search("TARGET(ARCH|PLATFORM)", line)]


def test_every_target_exists_and_runtime_is_the_default():
    assert {"shim", "rllib", "ray-wheel", "legacy"} <= stages().keys()
    assert list(stages())[-1] == "runtime"


@pytest.mark.parametrize("target", ["runtime", "shim", "rllib"])
def test_nothing_runs_on_the_target_platform_so_no_emulator_is_needed(target):
    known = stages()

    def platform_of(name):
        platform, parent, _ = known[name]
        return platform or platform_of(parent)

    def check(name):
        _, parent, body = known[name]
        if re.search("^RUN ", body, re.MULTILINE):
            assert platform_of(name) == "${BUILDPLATFORM}", name
        for source in {parent, *re.findall(r"from=([\w-]+)", body)} & known.keys():
            check(source)

    assert platform_of(target) == "linux/${ARCH}"
    check(target)
