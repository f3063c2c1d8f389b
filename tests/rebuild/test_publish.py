import hashlib
import json
import socket
import subprocess
import sys

import pytest
from rebuild.machines import ACCOUNT, package_index, serving_app
from rebuild.standin import REAL_PINS, recipe_module
from rebuild.wheels import RAYLET, needs_compiler, ray_files, rayvive, read_zip, write_wheel

pytestmark = [*needs_compiler, pytest.mark.needs("cyclonedx", "twine", "wheel")]

STEM = "ray-0.8.5+rayvive.1"
NAME = f"{STEM}-cp37-cp37m-linux_aarch64.whl"


@pytest.fixture(scope="module")
def rebuilt_files(tmp_path_factory):
    """What build_ray.sh would pack, with the record that it writes from the real pins."""
    folder = tmp_path_factory.mktemp("notes")
    (folder / "tree").mkdir()
    (folder / "tree/LICENSE").write_text("the tree's licence")
    (folder / "rc").write_text('build "--remote_header=token=secret"')
    notes = recipe_module("notes")
    command = [
        sys.executable,
        "-B",
        notes.__file__,
        "--pins",
        notes.__file__.replace("old_stack/notes.py", "pins.bzl"),
    ]
    command += [
        "--tree=tree",
        "--external=tree",
        "--downloads=tree",
        "--user-rc=rc",
        "--output=out",
        "--arch=arm64",
    ]
    command += [
        f"--commit={REAL_PINS['source']['commit']}",
        "--origin=fetched",
        "--bazel=3.4.1",
        "--compiler=gcc",
    ]
    subprocess.run(command, cwd=folder, check=True)
    info = {f"{STEM}.dist-info/{path}": (text, False) for path, text in contents(folder / "out").items()}
    return ray_files("aarch64") | info


@pytest.fixture
def wheel(tmp_path, rebuilt_files):
    return write_wheel(tmp_path / "dist", rebuilt_files, STEM, "linux_aarch64")


@pytest.fixture
def namesake(tmp_path, rebuilt_files):
    return write_wheel(
        tmp_path / "other", rebuilt_files | {"ray/new.py": (b"", False)}, STEM, "linux_aarch64"
    )


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_a_folder_gets_the_wheel_its_sums_provenance_and_licence(wheel, tmp_path):
    assert rayvive("publish", wheel, "--folder", tmp_path / "site").exit_code == 0
    site = contents(tmp_path / "site")
    assert site[NAME] == wheel.read_bytes()
    assert site["licenses/ray/LICENSE"] == b"the tree's licence"
    sums = dict(line.split()[::-1] for line in site["SHA256SUMS"].decode().splitlines())
    assert sums == {name: hashlib.sha256(site[name]).hexdigest() for name in site if name.startswith(NAME)}
    statement = json.loads(site[f"{NAME}.intoto.json"])
    assert statement["subject"] == [{"name": NAME, "digest": {"sha256": sums[NAME]}}]
    source = statement["predicate"]["buildDefinition"]["resolvedDependencies"][0]
    assert source["digest"] == {"gitCommit": REAL_PINS["source"]["commit"]}
    assert not any(b"secret" in content for content in site.values())


@pytest.mark.needs("jsonschema")
def test_the_sbom_of_the_real_pins_is_valid(wheel, tmp_path):
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    rayvive("publish", wheel, "--folder", tmp_path)
    sbom = (tmp_path / f"{NAME}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    versions = {part["name"]: part["version"] for part in json.loads(sbom)["components"]}
    assert (versions["boost"], versions["com_github_antirez_redis"]) == ("1.71.0", "5.0.3")


def test_pip_finds_the_labelled_wheel_in_a_folder_as_plain_0_8_5(wheel, tmp_path):
    rayvive("publish", wheel, "--folder", tmp_path / "site")
    command = [
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "--disable-pip-version-check",
        "download",
        "--no-deps",
    ]
    command += ["--platform=linux_aarch64", "--python-version=3.7", "--abi=cp37m", "--dest", tmp_path / "got"]
    subprocess.run([*command, "--index-url", (tmp_path / "site/simple").as_uri(), "ray==0.8.5"], check=True)
    assert contents(tmp_path / "got") == {NAME: wheel.read_bytes()}


def test_a_folder_takes_the_same_file_again_and_refuses_a_different_one(wheel, namesake, tmp_path):
    site = tmp_path / "site"
    rayvive("publish", wheel, "--folder", site)
    before = contents(site)
    assert "already there" in rayvive("publish", wheel, "--folder", site).stdout
    refused = rayvive("publish", namesake, "--folder", site)
    assert refused.exit_code == 2
    assert "already has a different" in refused.stderr
    assert contents(site) == before
    assert rayvive("publish", namesake, "--folder", site, "--label", "rayvive.2").exit_code == 0
    assert len(list(site.glob("*.whl"))) == 2


@pytest.mark.parametrize(
    "name",
    ["SHA256SUMS", "simple/index.html", "simple/ray/index.html", "licenses/ray/LICENSE", f"{NAME}.cdx.json"],
)
def test_somebody_s_own_file_stops_it_before_anything_is_written(wheel, tmp_path, name):
    (tmp_path / "site" / name).parent.mkdir(parents=True)
    (tmp_path / "site" / name).write_text("mine")
    assert rayvive("publish", wheel, "--folder", tmp_path / "site").exit_code == 2
    assert contents(tmp_path / "site") == {name: b"mine"}


def test_a_label_that_no_wheel_would_get_is_refused(tmp_path):
    other = write_wheel(tmp_path, {}, "msgpack-0.6.2")
    result = rayvive("publish", other, "--folder", tmp_path / "site", "--label", "mylab.2")
    assert (result.exit_code, "none is given" in result.stderr) == (2, True)


def test_an_unlabelled_wheel_is_repacked_and_claims_no_build(tmp_path):
    upstream = write_wheel(
        tmp_path, {f"ray-0.8.5.data/purelib/{path}": file for path, file in ray_files().items()}
    )
    before = upstream.read_bytes()
    assert rayvive("publish", upstream, "--folder", tmp_path / "site").exit_code == 0
    published = tmp_path / "site/ray-0.8.5+rayvive.0-cp37-cp37m-linux_x86_64.whl"
    assert rayvive("audit", published).exit_code == 0
    assert read_zip(published)[RAYLET] == ray_files()[RAYLET]
    assert "urn:rayvive:relabel" in published.with_suffix(".whl.intoto.json").read_text()
    assert upstream.read_bytes() == before


def test_one_wheel_that_fails_the_audit_stops_them_all(wheel, tmp_path):
    write_wheel(wheel.parent, ray_files("aarch64"), tag="linux_x86_64")
    assert rayvive("publish", wheel.parent, "--folder", tmp_path / "site").exit_code == 1
    assert not (tmp_path / "site").exists()


@pytest.mark.needs("pypiserver")
def test_an_index_takes_the_same_file_again_and_refuses_a_different_one(wheel, namesake, tmp_path):
    with package_index(tmp_path / "index") as url:
        first, again, other = (
            rayvive("publish", one, "--index-url", url, **ACCOUNT) for one in (wheel, wheel, namesake)
        )
    assert (first.exit_code, again.exit_code, other.exit_code) == (0, 0, 2)
    assert "already there" in again.stdout
    assert "already has a different" in other.stderr
    assert contents(tmp_path / "index") == {NAME: wheel.read_bytes()}


def test_a_refused_upload_keeps_a_log_without_the_password(wheel):
    def refuse(request, respond):
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond("404 Not Found" if request["REQUEST_METHOD"] == "GET" else "403 Forbidden", [])
        return [f"no entry for {ACCOUNT['TWINE_PASSWORD']}".encode()]

    with serving_app(refuse) as url:
        result = rayvive("publish", wheel, "--index-url", url, **ACCOUNT)
    log = (wheel.parent / "upload.log").read_text()
    assert result.exit_code == 2
    assert "403" in result.stderr and "TWINE_PASSWORD" in result.stderr
    assert "no entry for ***" in log
    assert ACCOUNT["TWINE_PASSWORD"] not in log + result.output


def test_a_redirect_to_another_index_is_not_followed(wheel):
    from rayvive.real_ray.wheels.index import RemoteIndex
    from rayvive.real_ray.wheels.wheel_file import read_wheel

    visits = []

    def other(request, respond):
        visits.append(request["PATH_INFO"])
        respond("404 Not Found", [])
        return []

    with serving_app(other) as elsewhere:

        def fall_back(request, respond):
            respond("303 See Other", [("Location", f"{elsewhere}/simple/ray/")])
            return []

        with serving_app(fall_back) as url:
            assert RemoteIndex(url, None).published_hash(read_wheel(wheel)) is None
    assert not visits


def test_an_index_that_does_not_answer(wheel):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = rayvive("publish", wheel, "--index-url", f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert result.exit_code == 2
    assert "no answer" in result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Say where to publish"),
        (["--index-url", "site"], "must be an http"),
        (["--index-url", "{url_with_password}"], "must hold no credentials"),
        (["--folder", "site", "--label", "My Lab"], "lower-case words"),
    ],
)
def test_bad_input(wheel, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}"
        result = rayvive("publish", wheel, *(option.format(url_with_password=url) for option in options))
    assert result.exit_code == 2
    assert words in result.stderr
    assert "hunter2" not in result.output
