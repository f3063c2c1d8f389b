import hashlib
import io
import json
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from rayvive.cli.main import cli
from rayvive.real_ray.projects.wheels import write_wheel
from rayvive.real_ray.stacks import Plan, this_machine

PYTHON = "{}.{}".format(*sys.version_info)
RAY = {
    "ray/__init__.py": "",
    "ray/rllib/__init__.py": "ORIGIN = 'published'\n",
    "ray/rllib/policy/__init__.py": "EXPORTED = True\n",
    "ray/rllib/policy/sample.py": "A = 1\nB = 2\nC = 3\n",
}
# A build backend that needs nothing from an index. It fails unless the archive holds its wheel.
BACKEND = """
import glob, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy(glob.glob("*.whl")[0], folder).rpartition("/")[2]
"""


@pytest.fixture
def write_project(tmp_path):
    def write(files):
        root = tmp_path / "my project"
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return root

    return write


class Index(ThreadingHTTPServer):
    """A package index on loopback, which the real uv resolves against."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.pages, self.files = folder, {}, {}

    def add(self, release, day="2020-01-01", requires=(), tag="py3-none-any", files=None, source=None):
        """`source` makes it a source archive, which "builds", "compiles" or "fails"."""
        name, version = release.split("==")
        files = files or {f"{name.replace('-', '_')}.py": ""}
        metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
        info = {"METADATA": "\nRequires-Dist: ".join([*metadata, *requires]) + "\n"}
        wheel = write_wheel(self.folder, name, version, {k: v.encode() for k, v in files.items()}, info)
        filename, content = wheel.name.replace("py3-none-any", tag), wheel.read_bytes()
        if source:
            members = {
                "pyproject.toml": b"[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']",
                "b.py": BACKEND.encode(),
                **({} if source == "fails" else {wheel.name: content}),
                **({"speedups.c": b""} if source == "compiles" else {}),
                **{path: text.encode() for path, text in files.items()},
            }
            filename, content = f"{name}-{version}.tar.gz", archive(f"{name}-{version}", members)
        self.files[f"/files/{filename}"] = content
        entry = {"filename": filename, "url": f"../../files/{filename}", "upload-time": f"{day}T00:00:00Z"}
        entry["hashes"] = {"sha256": hashlib.sha256(content).hexdigest()}
        self.pages.setdefault(f"/simple/{name}/", []).append(entry)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        page = self.server.pages.get(self.path)
        body = json.dumps({"files": page}).encode() if page else self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def archive(folder, members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def tiny_stack(release, frameworks, core, *, machine, **choices):
    return Plan(
        release,
        machine or this_machine(),
        {framework: {"tf": "2.10", "torch": "1.9"}[framework] for framework in frameworks},
        PYTHON,
        (PYTHON,),
        requirements=(f"ray=={release}", "tensorflow-cpu==2.10.1"),
        packages=("gym==0.17.2",),
        constraints=("numpy>=1.23,<1.24", "gym<0.22"),
    )


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Makes every stack one of a few bytes on this Python, with this as the only index."""
    server = Index(tmp_path / "built")
    server.add("ray==0.8.5", "2020-05-07", files=RAY)
    server.add("tensorflow-cpu==2.10.1", "2022-11-01", files={"tensorflow.py": ""})
    server.add("gym==0.17.2", requires=["numpy"])
    for version in ("1.18.0", "1.23.0", "1.23.5", "2.0.0"):
        server.add(f"numpy=={version}", "2020-01-01" if version == "1.18.0" else "2022-06-01")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2@127.0.0.1:{server.server_port}/simple")
    for name in ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("UV_CACHE_DIR", "RAYVIVE_STACKS", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name, replacement in {
        "projects.release.plan_stack": tiny_stack,
        "projects.release.can_get_python": lambda version: True,
        "projects.resolver._python": lambda version: sys.executable,
        "projects.docker.add_patches": lambda plan, site: None,
        "stacks.packages.add_patches": lambda plan, site: None,
        "stacks.environments.find_python": lambda version, progress: sys.executable,
        "stacks.environments._check_start": lambda interpreter, plan: None,
    }.items():
        monkeypatch.setattr(f"rayvive.real_ray.{name}", replacement)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def rayvive():
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
