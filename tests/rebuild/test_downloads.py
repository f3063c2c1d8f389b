"""`rayvive build --check`, with every address of its pins, and pip's index, on a loopback server."""

import os
import re
import shutil

import pytest
from rebuild import standin
from rebuild.wheels import rayvive

pytestmark = pytest.mark.needs_tool("git", "openssl")


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def served(site, tmp_path):
    with standin.serving(site, tmp_path, port=0) as (address, bundle):
        yield address, str(bundle)


@pytest.fixture
def pins(site, served):
    pins = standin.make_site(site, served[0])
    (site / "launcher").write_text("bazelisk")
    standin.add_tools(site, pins, "arm64", b"bazel", site / "launcher")
    pins["bazelisk"]["sha256"]["arm64"] = standin.sha256(site / "launcher")
    sha256 = standin.sha256(site / "rules_boost.tar.gz")
    pins.update(
        linked=[["standin", "rules_boost", "MIT", sha256]], linked_url=served[0] + "/{revision}.tar.gz"
    )
    pins["python"].update(tools=[], vendored={}, companions={})
    (site / "simple/ray").mkdir(parents=True)
    (site / "simple/ray" / pins["published"]["file"]).touch()
    return pins


@pytest.fixture
def check(pins, served, tmp_path):
    def run(status, *options, index=f"{served[0]}/simple"):
        path = standin.write_pins(pins, tmp_path / "pins.bzl")
        assert set(re.findall(r"://([^/:]+)", path.read_text())) == {"127.0.0.1"}
        environment = {name: None for name in os.environ if name.startswith("PIP_")}
        environment |= dict.fromkeys(["SSL_CERT_FILE", "GIT_SSL_CAINFO", "PIP_CERT"], served[1])
        environment |= {"PIP_INDEX_URL": index, "PIP_CONFIG_FILE": os.devnull, "no_proxy": "127.0.0.1"}
        environment |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "BAZELISK": None}
        result = rayvive("build", "--check", "--arch=arm64", "--pins", path, *options, **environment)
        assert result.exit_code == status, result.output
        return result

    return run


def gone(result):
    return set(re.findall(r"^GONE  (.*)", result.stdout, re.MULTILINE))


def test_a_dead_address_is_named_and_passes_if_another_has_the_file(check, pins, served):
    pins["distdir"]["boost"]["urls"].insert(0, f"{served[0]}/gone/boost.tar.gz")
    output = check(0).stdout
    assert "gone/boost.tar.gz: status 404" in output
    assert "All 8 pinned downloads for arm64 can be had" in output


def test_each_download_that_is_gone_says_where_a_copy_goes(check, pins, site):
    (site / "boost.tar.gz").unlink()
    (site / "rules_boost.tar.gz").write_bytes(b"")
    shutil.rmtree(site / "bazel")
    pins["source"]["commit"] = pins["clones"]["pickle5-backport"]["commit"] = "1" * 40
    pins["published"]["requirement"] = "ray==0.8.4"
    result = check(1)
    assert gone(result) == {"boost", "standin", "bazel", "standin-0.8.5", "pickle5-backport", "ray==0.8.4"}
    assert "6 of 8 pinned downloads" in result.stderr
    assert f"Put boost.tar.gz, with the SHA-256 {pins['distdir']['boost']['sha256']}" in result.stdout
    for words in (
        "another file",
        "the tag is at",
        "--bazel FILE",
        "--source FOLDER",
        "pickle5-backport=FOLDER",
    ):
        assert words in result.stdout


def test_a_copy_counts_only_with_the_pinned_hash(check, site, tmp_path):
    (copies := tmp_path / "copies").mkdir()
    shutil.move(site / "boost.tar.gz", copies)
    (site / "rules_boost.tar.gz").unlink()
    (copies / "rules_boost.tar.gz").write_text("an error page")
    assert gone(check(1, "--distdir", copies)) == {"standin"}


def test_with_no_network_it_does_not_blame_the_downloads(check, pins, site, tmp_path):
    (tmp_path / "closed").mkdir()
    with standin.serving(site, tmp_path / "closed", port=0) as (closed, _):
        pins.update(standin.make_site(tmp_path / "other", closed), python=pins["python"])
    assert "Check the network" in check(3, index=f"{closed}/simple").stderr


def test_pins_that_lack_a_section(check, pins):
    del pins["linked_url"]
    assert "lacks a pin ('linked_url')" in check(2).stderr
