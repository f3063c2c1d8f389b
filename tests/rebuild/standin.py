"""Turns old_stack/standin/ into what the recipe meets: repositories, archives, an HTTPS server, and pins."""

import contextlib
import copy
import functools
import gzip
import hashlib
import http.server
import importlib
import io
import json
import os
import pprint
import shutil
import ssl
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from places import ROOT
from rebuild.machines import SYSTEM_BUNDLE

PARTS = Path(__file__).parent / "old_stack" / "standin"
NAME = "rayvive_standin"
RULES = json.loads((ROOT / "src/rayvive/real_ray/wheels/audit_rules.json").read_text())

GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in [
        ("NAME", "rehearsal"), ("EMAIL", "rehearsal@example.invalid"), ("DATE", "2020-05-07T00:00:00Z")]},
}  # fmt: skip


def recipe_module(name):
    """One of the scripts that build_ray.sh runs. They import each other by bare name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "recipe/old_stack")
        # Other tests may want these names for other modules.
        patch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return importlib.import_module(name)


REAL_PINS = recipe_module("pins").read_pins(ROOT / "recipe/pins.bzl")


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], env=GIT_ENVIRONMENT, text=True).strip()


def commit_all(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=stand-in")
    return git(folder, "rev-parse", "HEAD")


def pack(part, folder):
    """Write folder/PART.tar.gz, with the same bytes every time, and return its hash."""
    raw = io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w") as archive:
        for path in sorted((PARTS / part).iterdir()):
            member = tarfile.TarInfo(f"{part}/{path.name}")
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    (folder / f"{part}.tar.gz").write_bytes(gzip.compress(raw.getvalue(), mtime=0))
    return sha256(folder / f"{part}.tar.gz")


def copy_part(part, target):
    return shutil.copytree(PARTS / part, target, ignore=shutil.ignore_patterns("__pycache__"))


def make_source(source, placeholders):
    copy_part("source", source)
    for path in (source / "build.sh", source / "bazel/ray_deps_setup.bzl"):
        text = path.read_text()
        for name, value in placeholders.items():
            text = text.replace(f"@{name}@", value)
        path.write_text(text)
    # Empty files where Ray has data, so that the real audit rules apply. The recipe must supply the rest.
    for name in RULES["data_files"]:
        if not name.startswith(("dashboard/", "pickle5_files/", "thirdparty_files/")):
            (source / "python" / NAME / name).parent.mkdir(parents=True, exist_ok=True)
            (source / "python" / NAME / name).touch()
    commit = commit_all(source)
    git(source, "tag", "standin-0.8.5")
    return commit


def make_site(site, address):
    """Fill the folder that the server shows, and return the real pins with the stand-in's laid over them."""
    site.mkdir()
    hashes = {part: pack(part, site) for part in ("boost", "rules_boost", "rules_boost_aarch64")}
    pickle5 = commit_all(copy_part("pickle5", site / "pickle5.git"))
    placeholders = {f"{part.upper()}_SHA256": value for part, value in hashes.items()}
    commit = make_source(site / "source.git", {"SERVER": address, "PICKLE5_COMMIT": pickle5, **placeholders})

    def archive(part):
        return {
            "file": f"{part}.tar.gz",
            "sha256": hashes[part],
            "urls": [f"{address}/{part}.tar.gz"],
            "version": "0",
        }

    pins = copy.deepcopy(REAL_PINS)
    pins["wheel"]["name"] = NAME
    pins["source"].update(url=f"{address}/source.git", tag="standin-0.8.5", commit=commit)
    expect = pins["tree"]["expect"]
    expect[f"python/{NAME}/__init__.py"] = expect.pop("python/ray/__init__.py")
    pins["bazelisk"]["url"] = address + "/bazelisk-linux-{arch}"
    pins["bazel"].update(version="4.2.3", base_url=f"{address}/bazel")
    pins["machine"].update(newest_gcc=12, least_disk_mb=500, least_memory_mb=512, heap_mb=[200, 200])
    pins["machine"].update(reserved_mb=256, per_job_mb=256)
    pins["distdir"] = {"boost": {**pins["distdir"]["boost"], **archive("boost")}}
    pins["overrides"]["com_github_nelhage_rules_boost"].update(archive("rules_boost_aarch64"))
    pins["clones"]["pickle5-backport"].update(
        commit=pickle5, urls=[f"{address}/gone/pickle5-backport", f"{address}/pickle5.git"]
    )
    pins.update(linked_url=address + "/{project}/{revision}.tar.gz", loaded=[])
    pins["linked"] = [
        ["standin/rules_boost", "0", "Apache-2.0", hashes["rules_boost"]],
        ["standin/never-fetched", "0", "MIT", "0" * 64],
    ]
    return pins


def add_tools(site, pins, arch, bazel, bazelisk):
    """Serve Debian's Bazel as a release, so that bazelisk really downloads and verifies one."""
    version = pins["bazel"]["version"]
    release = site / "bazel" / version / f"bazel-{version}-linux-{arch.replace('amd64', 'x86_64')}"
    release.parent.mkdir(parents=True)
    release.write_bytes(bazel)
    pins["bazel"]["sha256"][arch] = sha256(release)
    if bazelisk:
        shutil.copyfile(bazelisk, site / f"bazelisk-linux-{arch}")
    else:
        pins["bazelisk"]["url"] = REAL_PINS["bazelisk"]["url"]


def write_pins(pins, path):
    path.write_text(f"PINS = {pprint.pformat(pins, width=10_000)}\n")
    return path


class _Site(http.server.SimpleHTTPRequestHandler):
    """Files, and git's own HTTP protocol under *.git/. Nothing lies under gone/."""

    def do_GET(self):
        if ".git/" in self.path:
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self):
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(
            ["git", "http-backend"],
            input=body,
            env=GIT_ENVIRONMENT | request,
            capture_output=True,
            check=False,
        )
        length = len(answer.stdout.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n" % length + answer.stdout)

    def log_message(self, *message):
        pass


@contextlib.contextmanager
def serving(site, folder, port):
    """Serve `site` under our own certificate, as a company's proxy would.

    Yields its address, and a bundle that trusts it.
    """
    key, certificate, bundle = folder / "key.pem", folder / "certificate.pem", folder / "bundle.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rehearsal"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    bundle.write_bytes(SYSTEM_BUNDLE.read_bytes() + b"\n" + certificate.read_bytes())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", port), functools.partial(_Site, directory=site)
    ) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", bundle
        finally:
            server.shutdown()
