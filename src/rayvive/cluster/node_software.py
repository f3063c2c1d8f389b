"""Which Python and Ray a kind of node ends up with, as far as a launcher file tells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_PYTHON = re.compile(
    r"""(?:\bpython\s?={1,2}\s?|--python[ =]|\buv\ venv\ -p\ |\bpyenv\ (?:install|global|local)\ (?:-\S+\ )*
    |\bpython\ ?|\bpip)["']?(?P<dotted>[23]\.\d+(?:\.\d+)?)
    |(?:-cp|-py|_p)(?P<packed>3\d{1,2})(?![\d.])""",
    re.IGNORECASE | re.VERBOSE,
)
_RAY = re.compile(
    r"""(?:(?<![\w./-])ray(?:\[[\w, -]*\])?["']?\s?={1,2}\s?|\bray-|\bray(?:-ml|-llm)?:
    |\bray\ --version\b[^&;]*?version\ )(?P<dotted>\d+\.\d+(?:\.\d+)?)""",
    re.VERBOSE,
)
_UNPINNED_RAY = re.compile(
    r"""\binstall\b[^&;|]*\s["']?ray(?:\[[\w, -]*\])?(?:[<>~]=?[\d.]+)?["']?(?:\s(?!\s*[=@])|$)"""
    r"|ray-wheels/latest"
)
_TPU_PYTHON = {
    "v2-alpha": "3.8",
    "tpu-vm-base": "3.8",
    "tpu-vm-v4-base": "3.8",
    "tpu-ubuntu2204-base": "3.10",
}


@dataclass(frozen=True)
class NodeSoftware:
    """`base` is the Docker or machine image that supplies whatever no command pins."""

    python: str | None
    ray: str | None
    base: str
    on_tpu_host: bool
    takes_newest_ray: bool


def same_version(first: str, second: str) -> bool:
    """Whether both can mean one version: 3.8 can mean 3.8.5."""
    return all(a == b for a, b in zip(first.split("."), second.split("."), strict=False))


def software_of(config: Mapping[str, Any], node_type: Mapping[str, Any], is_head: bool) -> NodeSoftware:
    role = "head" if is_head else "worker"
    own = {} if is_head else node_type
    docker = {**config.get("docker", {}), **own.get("docker", {})}
    image = docker.get(f"{role}_image") or docker.get("image")
    commands = [
        *([] if image else own.get("initialization_commands", config.get("initialization_commands", []))),
        *config.get("setup_commands", []),
        *own.get("worker_setup_commands", config.get(f"{role}_setup_commands", [])),
    ]
    commands = [re.sub(r"(^|\s)#.*", "", command) for command in commands]
    base = image or _machine_image(node_type["node_config"])
    ray = _last_version(_RAY, [base, *commands])
    return NodeSoftware(
        python=_last_version(_PYTHON, [base, *commands]) or _TPU_PYTHON.get(base),
        ray=ray,
        base=base,
        on_tpu_host=not image and "runtimeVersion" in node_type["node_config"],
        takes_newest_ray=ray is None and any(_UNPINNED_RAY.search(command) for command in commands),
    )


def _last_version(pattern: re.Pattern[str], texts: Iterable[str]) -> str | None:
    """A later mention replaces an earlier one, unless it only says the same less exactly."""
    version = None
    for match in (match for text in texts for match in pattern.finditer(text)):
        found = match["dotted"] or f"3.{match['packed'][1:]}"
        if version is None or not same_version(version, found) or len(found) > len(version):
            version = found
    return version


def _machine_image(node: Mapping[str, Any]) -> str:
    try:
        return str(node["disks"][0]["initializeParams"]["sourceImage"])
    except (LookupError, TypeError):
        return str(node.get("runtimeVersion") or node.get("ImageId") or "the cloud's default image")
