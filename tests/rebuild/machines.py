"""Containers and servers for the tests of the rebuild."""

import contextlib
import os
import platform
import ssl
import subprocess
import threading
import uuid
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, make_server

NATIVE_ARCH = "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"
SYSTEM_BUNDLE = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
ACCOUNT = {"TWINE_USERNAME": "builder", "TWINE_PASSWORD": "correct-horse"}


def image(name):
    assert os.environ.get(name), f"{name} names no image. Run these tests with: make rehearse"
    return os.environ[name]


def run(*command, **environment):
    """The finished process, with both of its outputs in `stdout`. pytest shows them if the test fails."""
    finished = subprocess.run(
        [str(word) for word in command],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(finished.stdout)
    return finished


def in_container(name, *command, options=(), network="none"):
    return run(
        "docker", "run", "--rm", "--pull=never", f"--network={network}", *options, image(name), *command
    )


def trusting(bundle):
    """Options under which docker/steps/with-ca.sh finds the bundle, and a proxy is used."""
    proxies = [f"--env={name}" for name in os.environ if name.lower().endswith("_proxy")]
    return [f"--volume={bundle}:/run/secrets/ca:ro", *proxies]


@contextlib.contextmanager
def volume():
    name = f"rayvive-rehearsal-{uuid.uuid4().hex[:12]}"
    try:
        yield name
    finally:
        subprocess.run(["docker", "volume", "rm", "--force", name], capture_output=True, check=False)


class _Quiet(WSGIRequestHandler):
    def log_message(self, *message):
        pass


@contextlib.contextmanager
def serving_app(application):
    with make_server("127.0.0.1", 0, application, handler_class=_Quiet) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def package_index(folder, **settings):
    """A pypiserver on loopback that takes uploads from ACCOUNT."""
    import pypiserver

    folder.mkdir()
    account = tuple(ACCOUNT.values())
    return serving_app(
        pypiserver.app(
            roots=[folder], disable_fallback=True, auther=lambda *given: given == account, **settings
        )
    )
