"""Writing a file for `ray up` on GCP or AWS."""

from __future__ import annotations

import platform
import re
import shlex
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from rayvive.cluster.plan import ClusterPlan
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.outputs import anything, user_path, write_whole

_DISK_GB = 100
_GCP_MACHINES = {"amd64": "n2-standard-4", "arm64": "t2a-standard-4"}
_AWS_MACHINES = {"amd64": "m6i.xlarge", "arm64": "m7g.xlarge"}
_TPU_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}


@dataclass(frozen=True)
class Cloud:
    """How a cloud describes itself and a machine, and the packages that Ray needs to start one there."""

    provider: Callable[[ClusterPlan], dict[str, Any]]
    node: Callable[[ClusterPlan, bool], dict[str, Any]]
    sdk: tuple[str, ...]


def _gcp_provider(plan: ClusterPlan) -> dict[str, Any]:
    region = plan.chosen_region
    zone = plan.zone or f"{region}-b"
    return {"type": "gcp", "region": region, "availability_zone": zone, "project_id": plan.project}


def _gcp_node(plan: ClusterPlan, is_head: bool) -> dict[str, Any]:
    preemptible = plan.preemptible and not is_head
    if plan.tpu and not is_head:
        runtime = plan.tpu_runtime or _TPU_RUNTIMES.get(plan.tpu.partition("-")[0], "tpu-ubuntu2204-base")
        return {
            "acceleratorType": plan.tpu,
            "runtimeVersion": runtime,
            "schedulingConfig": {"preemptible": preemptible},
        }
    ubuntu = f"projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{plan.arch}"
    disk = {"diskSizeGb": _DISK_GB, "sourceImage": plan.machine_image or ubuntu}
    node: dict[str, Any] = {
        "machineType": (plan.head_machine if is_head else plan.worker_machine) or _GCP_MACHINES[plan.arch],
        "disks": [{"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": disk}],
    }
    if preemptible:
        node["scheduling"] = [{"preemptible": True}]
    return node


def _aws_provider(plan: ClusterPlan) -> dict[str, Any]:
    zone = {"availability_zone": plan.zone} if plan.zone else {}
    return {"type": "aws", "region": plan.chosen_region, **zone, "cache_stopped_nodes": False}


def _aws_node(plan: ClusterPlan, is_head: bool) -> dict[str, Any]:
    # An AMI's id differs by region and by month; Canonical's public parameter names the current one.
    ubuntu = f"/aws/service/canonical/ubuntu/server/24.04/stable/current/{plan.arch}/hvm/ebs-gp3/ami-id"
    node: dict[str, Any] = {
        "InstanceType": (plan.head_machine if is_head else plan.worker_machine) or _AWS_MACHINES[plan.arch],
        "ImageId": plan.machine_image or f"resolve:ssm:{ubuntu}",
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": _DISK_GB}}],
    }
    if plan.preemptible and not is_head:
        node["InstanceMarketOptions"] = {"MarketType": "spot"}
    return node


CLOUDS = {
    "gcp": Cloud(_gcp_provider, _gcp_node, ("google-api-python-client", "cryptography")),
    "aws": Cloud(_aws_provider, _aws_node, ("boto3",)),
}


_HEADER = "# Written by `rayvive cluster`. Start it with `ray up FILE`, and end it with `ray down FILE`.\n"
_INSTALL_DOCKER = (
    "command -v docker || (sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=300 install -y"
    ' docker.io) && sudo usermod -aG docker "$USER"'
)
# An image such as ubuntu:24.04 has neither curl nor sudo.
_INSTALL_CURL = (
    "(command -v curl || ($(command -v sudo) apt-get update"
    " && $(command -v sudo) apt-get install -y curl ca-certificates))"
)
# The launcher appends `bash` to `docker run`, and copies the SSH key in for root alone to read.
# HOME stays the image's: the launcher takes the `~/` of file_mounts from there.
_RUN_OPTIONS = ("--entrypoint=", "--user=root", "--ulimit=nofile=65536:65536")
_NOT_OFFERED_BY_UV = ("3.11.0", "3.11.2")
_START = "ulimit -n 65536; ray start --disable-usage-stats --object-manager-port=8076"


def launcher_config(plan: ClusterPlan) -> dict[str, Any]:
    """Return the content of the launcher file as plain data."""
    cloud = CLOUDS[plan.provider]
    _warn_of_preparations(plan)
    head: dict[str, Any] = {"min_workers": 0, "max_workers": 0, "resources": {}}
    workers = {"min_workers": plan.min_workers, "max_workers": plan.max_workers}
    return {
        "cluster_name": plan.name,
        "max_workers": plan.max_workers,
        "idle_timeout_minutes": 5,
        "provider": cloud.provider(plan),
        "auth": {"ssh_user": "ubuntu"},
        "head_node_type": "head",
        "available_node_types": {
            "head": {**head, "node_config": cloud.node(plan, True)},
            "worker": {**workers, "resources": _resources(plan), "node_config": cloud.node(plan, False)},
        },
        **(_with_docker(plan) if plan.image else _without_docker(plan)),
        "file_mounts": _package(plan)[1],
        "cluster_synced_files": [],
        "head_start_ray_commands": [
            "ray stop",
            f"{_START} --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml",
        ],
        "worker_start_ray_commands": ["ray stop", f"{_START} --address=$RAY_HEAD_IP:6379"],
    }


def _resources(plan: ClusterPlan) -> dict[str, int]:
    """The GCP autoscaler starts a worker only for resources that are declared, CPUs included."""
    if plan.provider != "gcp":
        return dict(plan.resources)
    machine = plan.tpu or CLOUDS["gcp"].node(plan, False)["machineType"]
    cpus = None if plan.tpu else next((int(part) for part in machine.split("-") if part.isdecimal()), None)
    if cpus is None and "CPU" not in plan.resources:
        message = f"The name {machine} gives no number of CPUs, so Ray is told of one. Pass --resource CPU=N."
        warnings.warn(RayviveWarning(message), stacklevel=3)
    return {"CPU": cpus or 1, **({"TPU": 1} if plan.tpu else {}), **plan.resources}


def _with_docker(plan: ClusterPlan) -> dict[str, Any]:
    docker: dict[str, Any] = {"image": plan.image, "container_name": "ray", "run_options": [*_RUN_OPTIONS]}
    if plan.tpu:
        docker["worker_run_options"] = ["--privileged"]
    head_setup = [f"python -m ensurepip; python -m pip install {shlex.join(CLOUDS[plan.provider].sdk)}"]
    worker_setup = []
    if plan.worker_image:
        docker["worker_image"] = plan.worker_image
        python, ray = _versions(plan)
        worker_setup.append(_pin_command(plan))
        # Stops the launch where the image is not what the workers are pinned to.
        head_setup.insert(
            0, f"python -V | grep -Fx 'Python {python}' && ray --version | grep -F 'version {ray}'"
        )
    return {
        "docker": docker,
        "initialization_commands": [_INSTALL_DOCKER],
        "setup_commands": [],
        "head_setup_commands": head_setup,
        "worker_setup_commands": worker_setup,
    }


def _without_docker(plan: ClusterPlan) -> dict[str, Any]:
    return {
        "setup_commands": [],
        "head_setup_commands": [_pin_command(plan, *CLOUDS[plan.provider].sdk)],
        "worker_setup_commands": [_pin_command(plan)],
    }


def _pin_command(plan: ClusterPlan, *more_packages: str) -> str:
    """One command that gives a node its Python, Ray and rayvive, whatever it came with."""
    python, ray = _versions(plan)
    packages = (f"ray[rllib]=={ray}", "ray[default]", _package(plan)[0], *more_packages)
    steps = (
        _INSTALL_CURL,
        "curl -LsSf https://astral.sh/uv/install.sh | sh",
        f"~/.local/bin/uv venv --allow-existing --python {python} ~/rayvive-env",
        f"~/.local/bin/uv pip install -p ~/rayvive-env --torch-backend cpu {shlex.join(packages)}",
        "echo 'source ~/rayvive-env/bin/activate' >> ~/.bashrc",
    )
    return " && ".join(steps)


def _package(plan: ClusterPlan) -> tuple[str, dict[str, str]]:
    """rayvive's requirement on a pinned node, and the file_mounts that take a wheel from here to there."""
    package, mounts = plan.package or "", {}
    if package and "://" not in package:
        wheel = user_path(package).absolute()
        # The launcher pastes the name into shell commands without quoting it.
        if not re.fullmatch(r"[\w.+-]+", wheel.name, re.ASCII):
            raise RayviveError(
                f"--package {package}: the name may hold only letters, digits, '_', '.', '+' and '-'. "
                "Give the wheel the name that it was built with."
            )
        if wheel.is_file():
            package = f"/tmp/rayvive/{wheel.name}"
            mounts[package] = str(wheel)
        elif not package.startswith("/"):  # which may lie in the nodes' own image
            raise RayviveError(f"--package {package}: there is no such file. Check the path.")
    is_place = re.match(r"/|[\w+]+://", package)
    return f"rayvive[rllib] @ {package}" if is_place else package, mounts


def _versions(plan: ClusterPlan) -> tuple[str, str]:
    python = plan.python or platform.python_version()
    if python in _NOT_OFFERED_BY_UV:
        raise MissingInformation(
            f"The nodes get their Python from uv, which has no {python}. Pass another, as in --python 3.11.9."
        )
    try:
        return python, plan.ray or metadata.version("ray")
    except metadata.PackageNotFoundError:
        raise MissingInformation(
            "Ray is not installed here, so there is no version to pin on the nodes. Pass --ray VERSION."
        ) from None


def _warn_of_preparations(plan: ClusterPlan) -> None:
    notes = []
    if plan.provider == "aws" and not plan.machine_image:
        notes.append(
            "The file names Ubuntu's AMI through an SSM parameter, so the head's IAM role needs "
            "ssm:GetParameters to start workers. Grant that, or pass --machine-image AMI_ID."
        )
    if plan.tpu and plan.arch == "arm64" and plan.image and not plan.worker_image:
        notes.append(f"TPU hosts are amd64, so {plan.image} must be pushed for both architectures.")
    for note in notes:
        warnings.warn(RayviveWarning(note), stacklevel=3)


class _QuotingDumper(yaml.SafeDumper):
    """Quotes all text that is more than a plain word, so that no YAML version reads `1e3` as a number."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not data.isidentifier():
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)


def launcher_text(plan: ClusterPlan) -> str:
    """Return the launcher file as YAML."""
    return _HEADER + yaml.dump(launcher_config(plan), Dumper=_QuotingDumper, sort_keys=False, width=2**20)


def write_launcher_file(plan: ClusterPlan, target: Path, replace: bool = False) -> None:
    """Write the launcher file, over an existing one only with `replace`."""
    if user_path(target).is_dir():
        raise RayviveError(f"{target}: this is a folder, and the output is a file. Choose another name.")
    if user_path(target).exists() and not replace:
        raise RayviveError(
            f"{target}: exists, and `ray down` may need it. Choose another name, or pass --force."
        )
    write_whole(target, launcher_text(plan), anything, inputs=_package(plan)[1].values())
