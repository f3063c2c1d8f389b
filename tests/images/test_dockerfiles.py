import re

import pytest
from places import ROOT

STAGE = re.compile(r"^FROM (?:--platform=(\S+) )?(\S+) AS (\S+)\n((?:(?!FROM ).*\n)*)", re.MULTILINE)


def stages():
    found = STAGE.findall((ROOT / "Dockerfile").read_text())
    return {name: (platform, parent, body) for platform, parent, name, body in found}


def test_the_arm64_file_differs_only_in_its_heading_and_architecture():
    files = [(ROOT / name).read_text().splitlines()[1:] for name in ("Dockerfile", "Dockerfile.arm64")]
    differences = [pair for pair in zip(*files, strict=False) if pair[0] != pair[1]]
    assert differences == [("ARG ARCH=${TARGETARCH}", "ARG ARCH=arm64")], "run `make dockerfiles`"
    assert len(files[0]) == len(files[1]), "run `make dockerfiles`"
    assert not [line for line in files[1] if re.search("TARGET(ARCH|PLATFORM)", line)]


def test_every_target_exists_and_runtime_is_the_default():
    assert {"shim", "rllib", "ray-wheel", "legacy"} <= stages().keys()
    assert list(stages())[-1] == "runtime"


@pytest.mark.parametrize("target", ["runtime", "shim", "rllib", "portable-stack"])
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
