"""A plan as a file for `ray up`.

How each cloud spells a region, a machine and a worker that may be taken away.

What the user asks of a cluster, checked before any of it is written into a launcher file.
"""

from __future__ import annotations

import platform
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from rayvive._version import __version__
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.outputs import anything, user_path, write_whole

# The launcher pastes a cluster's name and its images into shell commands without quoting them.
_NAME = {
    "aws": (r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "letters, digits, '_', '.' and '-'"),
    "gcp": (r"[a-z0-9][a-z0-9-]{0,34}", "at most 35 lower-case letters, digits and '-'"),
}
_IMAGE = r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*"
# A region's name, what a zone adds to it, and an example of each. Ray takes several AWS zones, with commas.
_PLACES = {
    "aws": (r"[a-z]+(?:-[a-z]+)+-\d+", r"(?:[a-z]|-[a-z][a-z0-9-]+)", "us-west-2", "us-west-2a"),
    "gcp": (r"[a-z]+-[a-z]+\d+", r"-[a-z][a-z0-9]*", "us-central1", "us-central1-b"),
}
_ARM_MACHINE = {"aws": r"(a1|[a-z]+\d+g[a-z]*)\.", "gcp": r"[a-z]\d[ax]-"}


@dataclass(frozen=True)
class ClusterPlan:
    """`image` is None where no node runs Docker. `python`, `ray` and `package` go on nodes without it."""

    provider: str
    image: str | None
    name: str = "rayvive"
    arch: str = "amd64"
    project: str | None = None
    region: str | None = None
    zone: str | None = None
    head_machine: str | None = None
    worker_machine: str | None = None
    machine_image: str | None = None
    min_workers: int = 0
    max_workers: int = 2
    preemptible: bool = True
    resources: Mapping[str, int] = field(default_factory=dict)
    tpu: str | None = None
    tpu_runtime: str | None = None
    worker_image: str | None = None
    python: str | None = None
    ray: str | None = None
    package: str | None = None

    def __post_init__(self) -> None:
        self._check_text()
        if not 0 <= self.min_workers <= self.max_workers:
            raise RayviveError(
                f"--min-workers {self.min_workers} must lie between 0 and --max-workers {self.max_workers}."
            )
        if self.provider == "gcp" and not self.project:
            raise MissingInformation("A GCP cluster belongs to a project. Pass --project ID.")
        if self.provider != "gcp" and (self.tpu or self.project):
            raise RayviveError("Only GCP has TPUs and projects. Leave out --tpu and --project.")
        if self.tpu and self.worker_machine:
            raise RayviveError("A TPU worker has no machine type. Pass --tpu or --worker-machine, not both.")
        if self.worker_image and not self.image:
            raise RayviveError("--worker-image needs Docker. Leave out --no-docker, or --worker-image.")
        if self.tpu_runtime and not self.tpu:
            raise RayviveError("--tpu-runtime is for TPU workers. Pass --tpu TYPE, or leave it out.")
        if self.zone and self.region and self.region != self.chosen_region:
            raise RayviveError(f"Zone {self.zone} is not in region {self.region}. Pass only one of them.")
        for machine in filter(None, (self.head_machine, self.worker_machine)):
            arch = "arm64" if re.match(_ARM_MACHINE[self.provider], machine) else "amd64"
            if arch != self.arch and not self.machine_image:
                raise RayviveError(
                    f"{machine} is an {arch} machine, and would get a boot image for {self.arch}."
                    f" Pass --arch {arch}, or --machine-image."
                )
        self._check_pins()

    @property
    def chosen_region(self) -> str:
        pattern, _, default, _ = _PLACES[self.provider]
        return str(re.findall(pattern, self.zone or self.region or default)[0])

    def _check_pins(self) -> None:
        if self.image and not self.worker_image:
            if self.python or self.ray or self.package:
                raise RayviveError(
                    "--python, --ray and --package are for nodes that do not run --image."
                    " Leave them out, or pass --worker-image or --no-docker."
                )
        elif not self.package or re.fullmatch(r"(?i)\s*rayvive(\s*[\[=<>~!;][^@]*)?\s*", self.package):
            doubt = (
                "The nodes will install rayvive by name, which is right only on an index of your own: it is"
                " on no public one, where anyone could publish under that name. Pass --package with its"
                " wheel (`pip wheel --no-deps .` in a checkout makes one), or with that wheel's URL."
            )
            warnings.warn(RayviveWarning(doubt), stacklevel=2)

    def _check_text(self) -> None:
        if self.provider not in _NAME or self.arch not in ("amd64", "arm64"):
            raise RayviveError(f"Cannot plan {self.provider} on {self.arch}: use gcp or aws, amd64 or arm64.")
        for text in (*vars(self).values(), *self.resources):
            if isinstance(text, str) and not (text and text.isprintable()):
                raise RayviveError(f"{text!r} is empty or holds a control character. Type it again.")
        region, letter, a_region, a_zone = _PLACES[self.provider]
        zones = rf"({region}){letter}" + (rf"(, ?\1{letter})*" if self.provider == "aws" else "")
        for flag, text, pattern, allowed in (
            ("--region", self.region, region, f"a region such as {a_region}, or pass --zone"),
            ("--zone", self.zone, zones, f"a zone such as {a_zone}, or pass --region"),
            ("--name", self.name, *_NAME[self.provider]),
            ("--image", self.image, _IMAGE, "an image reference such as example.org/team/rayvive:rllib"),
            ("--worker-image", self.worker_image, _IMAGE, "an image reference such as ubuntu:24.04"),
            ("--tpu", self.tpu, r"v\d+[a-z]*-\d+", "an accelerator type such as v3-8"),
            ("--python", self.python, r"3\.\d+\.\d+", "a full version such as 3.11.9"),
            ("--ray", self.ray, r"\d+\.\d+\.\d+\w*", "a full version such as 2.61.0"),
            ("--package", self.package, r"[^-].*", "a wheel, a URL or a requirement that pip accepts"),
        ):
            if text is not None and not re.fullmatch(pattern, text):
                raise RayviveError(f"{flag} {text!r} cannot be used. Give {allowed}.")


def parse_resources(entries: Iterable[str]) -> dict[str, int]:
    """Custom resources from `NAME=COUNT` texts; a name alone counts once."""
    resources: dict[str, int] = {}
    for entry in entries:
        name, count = entry.rsplit("=", 1) if "=" in entry else (entry, "1")
        if not (name and re.fullmatch(r"[0-9]{1,18}", count)):
            raise RayviveError(f"--resource {entry!r} cannot be used. Give NAME=WHOLE_NUMBER, as in TPU=4.")
        if resources.setdefault(name, int(count)) != int(count):
            raise RayviveError(f"--resource {name} is given twice, with different counts. Give it once.")
    return resources


_DISK_GB = 100
_GCP_MACHINES = {"amd64": "n2-standard-4", "arm64": "t2a-standard-4"}
_AWS_MACHINES = {"amd64": "m6i.xlarge", "arm64": "m7g.xlarge"}
_TPU_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}


@dataclass(frozen=True)
class Cloud:
    """`sdk` is what `ray up` and the head's autoscaler import to start machines."""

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
_START = "ulimit -n 65536; ray start --disable-usage-stats --object-manager-port=8076"


def launcher_config(plan: ClusterPlan) -> dict[str, Any]:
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
    if plan.tpu:
        return {"CPU": 1, "TPU": 1, **plan.resources}
    machine = CLOUDS["gcp"].node(plan, False)["machineType"]
    cpus = next((int(part) for part in machine.split("-") if part.isdecimal()), None)
    if cpus is None and "CPU" not in plan.resources:
        message = f"The name {machine} gives no number of CPUs, so Ray is told of one. Pass --resource CPU=N."
        warnings.warn(RayviveWarning(message), stacklevel=3)
    return {"CPU": cpus or 1, **plan.resources}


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
    package, mounts = plan.package or f"rayvive[rllib]=={__version__}", {}
    if re.fullmatch(r"[^@:]*\.whl", package):
        wheel = user_path(package).absolute()
        if wheel.is_file():
            package = f"/tmp/rayvive/{wheel.name}"
            mounts[package] = str(wheel)
        elif not package.startswith("/"):  # which may lie in the nodes' own image
            raise RayviveError(f"--package {package}: there is no such file. Check the path.")
    is_place = re.match(r"(/|[\w+]+://).*\.whl$", package)
    return f"rayvive[rllib] @ {package}" if is_place else package, mounts


def _versions(plan: ClusterPlan) -> tuple[str, str]:
    try:
        return plan.python or platform.python_version(), plan.ray or metadata.version("ray")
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
    return _HEADER + yaml.dump(launcher_config(plan), Dumper=_QuotingDumper, sort_keys=False, width=2**20)


def write_launcher_file(plan: ClusterPlan, target: Path, replace: bool = False) -> None:
    if user_path(target).is_dir():
        raise RayviveError(f"{target}: this is a folder, and the output is a file. Choose another name.")
    if user_path(target).exists() and not replace:
        raise RayviveError(
            f"{target}: exists, and `ray down` may need it. Choose another name, or pass --force."
        )
    write_whole(target, launcher_text(plan), anything, inputs=_package(plan)[1].values())
