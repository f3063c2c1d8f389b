"""Keeps the Ray that a script starts on the loopback interface.

Left alone, Ray listens on every interface, and runs the code of whoever connects. `ray start` begins a
cluster, and is not changed. RAYVIVE_LOOPBACK=0 turns this off. It is 1 in the processes of a local Ray.
Every Python of the stack imports this module, so its slower imports wait until they are needed.
"""

import atexit
import contextlib
import functools
import os
import socket
import sys
from types import ModuleType
from typing import Any, Callable, List, Tuple

from wrapt import register_post_import_hook

_VARIABLE = "RAYVIVE_LOOPBACK"
_ADDRESS = "127.0.0.1"
_ANY_HOST = ("", "0.0.0.0", "::", "[::]")
# Before Ray 1.8, the address of the core's gRPC servers is compiled in. "127.0.1" is the short form of
# 127.0.0.1, and has the same length.
_COMPILED_ANY, _COMPILED_LOOPBACK = b"0.0.0.0:\0", b"127.0.1:\0"


class OpenToNetwork(RuntimeError):
    """This Ray cannot be kept to loopback."""


def _is_on() -> bool:
    return os.environ.get(_VARIABLE) == "1"


def _core_is_before(*release: int) -> bool:
    ray = sys.modules["ray"]
    version = getattr(ray, "_core_version", ray.__version__)
    return tuple(map(int, version.split(".")[: len(release)])) < release


def patch_node(node: ModuleType) -> None:
    """Give a head node the loopback address, unless `ray start` makes it."""
    if not hasattr(node, "Node") or hasattr(node.Node, "_chose_loopback"):
        return
    start, stop = node.Node.__init__, node.Node.kill_all_processes

    @functools.wraps(start)
    def start_locally(self: Any, ray_params: Any, *arguments: Any, **options: Any) -> None:
        is_head = arguments[0] if arguments else options.get("head")
        is_ray_start = sys._getframe(1).f_code.co_filename.endswith("scripts/scripts.py")
        if is_head and not is_ray_start and os.environ.get(_VARIABLE) != "0":
            _require_closable_core()
            self._chose_loopback = not _is_on()
            os.environ[_VARIABLE] = "1"
            # Ray 2's fixed port for its agent is among those that it draws for others, and then it refuses
            # to start. 0 is any free port.
            if getattr(ray_params, "dashboard_agent_listen_port", None):
                ray_params.dashboard_agent_listen_port = 0
        if _is_on():
            for name in ("node_ip_address", "raylet_ip_address", "webui_host", "dashboard_host"):
                if hasattr(ray_params, name) and (is_head or name.endswith("address")):
                    setattr(ray_params, name, _ADDRESS)
        if _core_is_before(1, 8):
            _patch_loaded_core(_COMPILED_LOOPBACK if _is_on() else _COMPILED_ANY)
        start(self, ray_params, *arguments, **options)

    @functools.wraps(stop)
    def stop_and_forget(self: Any, *arguments: Any, **options: Any) -> None:
        stop(self, *arguments, **options)
        if self._chose_loopback:  # the script may join a cluster next
            os.environ.pop(_VARIABLE, None)
            self._chose_loopback = False

    node.Node._chose_loopback = False
    node.Node.__init__, node.Node.kill_all_processes = start_locally, stop_and_forget


def _require_closable_core() -> None:
    if not _core_is_before(0, 7, 3):
        return
    with open("/proc/net/route") as routes:
        has_network = len(routes.readlines()) > 1
    if has_network:
        raise OpenToNetwork(
            "The core of Ray before 0.7.3 listens on every interface, and runs the code of whoever connects. "
            "Run the script with `python -m rayvive.isolation`, or make the stack with `--core portable`. "
            f"On a network that you trust, set {_VARIABLE}=0."
        )


def patch_services(services: ModuleType) -> None:
    """Keep Ray from exchanging the loopback address for a public one, and close the servers it starts."""

    def replace(name: str, local: Callable[..., Any]) -> None:
        original = getattr(services, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def choose(*arguments: Any, **options: Any) -> Any:
            return local(original, *arguments, **options) if _is_on() else original(*arguments, **options)

        setattr(services, name, choose)

    replace("get_node_ip_address", lambda *_, **__: _ADDRESS)
    replace("address_to_ip", lambda _, address: address.replace("localhost", _ADDRESS))
    replace("resolve_ip_for_localhost", lambda _, address: address.replace("localhost", _ADDRESS))
    replace(
        "start_ray_process",
        lambda start, command, *more, **options: start(_closed(command), *more, **options),
    )


def _closed(command: List[str]) -> List[str]:
    program, *arguments = command
    name = os.path.basename(program)
    if name == "redis-server" and "--bind" not in arguments:
        return [program, "--bind", _ADDRESS, *arguments]
    if name in ("raylet", "gcs_server") and _core_is_before(1, 8):
        return [_patched_copy(program), *arguments]
    return command


@functools.lru_cache(maxsize=None)
def _patched_copy(program: str) -> str:
    """Return a copy that listens on loopback. The program itself stays as it is, for clusters."""
    import shutil
    import tempfile

    folder = os.path.join(os.path.dirname(program), "loopback")
    copy = os.path.join(folder, os.path.basename(program))
    if os.path.exists(copy) and os.path.getmtime(copy) >= os.path.getmtime(program):
        return copy
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = tempfile.mkdtemp(prefix="ray-loopback-")
        atexit.register(shutil.rmtree, folder, True)
        copy = os.path.join(folder, os.path.basename(program))
    with open(program, "rb") as original, tempfile.NamedTemporaryFile(dir=folder, delete=False) as new:
        new.write(original.read().replace(_COMPILED_ANY, _COMPILED_LOOPBACK))
    os.chmod(new.name, 0o755)
    os.replace(new.name, copy)
    return copy


def _patch_loaded_core(address: bytes) -> None:
    """Drivers and workers are servers too, and their core is loaded before its use is known."""
    import ctypes
    import mmap

    for place, protection in _places_in_loaded_core():
        if ctypes.string_at(place, len(address)) != address:
            start = place - place % mmap.PAGESIZE
            pages = ctypes.c_void_p(start), ctypes.c_size_t(place + len(address) - start)
            mprotect = ctypes.CDLL(None).mprotect
            if mprotect(*pages, protection | mmap.PROT_WRITE):
                raise OpenToNetwork(
                    "This system does not let Ray's core be kept to loopback. Make the stack with "
                    f"`--core portable`, or on a network that you trust set {_VARIABLE}=0."
                )
            ctypes.memmove(place, address, len(address))
            mprotect(*pages, protection)


@functools.lru_cache(maxsize=None)
def _places_in_loaded_core() -> List[Tuple[int, int]]:
    """Return where the compiled address is in this process's memory, with each page's protection."""
    import ctypes
    import mmap
    import re

    places = []
    with open("/proc/self/maps") as maps:
        for line in maps.readlines():
            span, flags = line.split()[:2]
            if line.rstrip().endswith("/_raylet.so") and flags.startswith("r-"):
                start, end = (int(number, 16) for number in span.split("-"))
                protection = mmap.PROT_READ | (mmap.PROT_EXEC if "x" in flags else 0)
                found = re.finditer(
                    re.escape(_COMPILED_ANY), (ctypes.c_char * (end - start)).from_address(start)
                )
                places += [(start + match.start(), protection) for match in found]
    return places


def patch_python_servers(ray: ModuleType) -> None:
    """Close the dashboard, its agents and the metrics exporters. The user's own servers are left alone."""
    script = os.path.relpath(os.path.abspath(sys.argv[0] or "."), os.path.dirname(ray.__file__))
    if not _is_on() or script.startswith("..") or "workers/" in script:
        return
    bind = socket.socket.bind

    def bind_locally(self: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and address[0] in _ANY_HOST:
            address = ("::1" if self.family == socket.AF_INET6 else _ADDRESS, *address[1:])
        bind(self, address)

    socket.socket.bind = bind_locally
    register_post_import_hook(lambda module: _close_grpc(module._Server), "grpc._server")
    register_post_import_hook(lambda module: _close_grpc(module.Server), "grpc.aio._server")


def _close_grpc(server: Any) -> None:
    add_port = server.add_insecure_port

    def add_local_port(self: Any, address: str) -> int:
        host, _, port = address.rpartition(":")
        return add_port(self, f"{_ADDRESS}:{port}" if host in _ANY_HOST else address)

    server.add_insecure_port = add_local_port
