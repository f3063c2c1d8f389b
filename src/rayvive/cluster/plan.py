"""What the user asks of a cluster, checked before it is written into a launcher file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rayvive.errors import MissingInformation, RayviveError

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
    """The checked options of `rayvive cluster`.

    `image` is None if no node runs Docker. Nodes that do not run it install `python`, `ray` and `package`.
    """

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
        elif not re.search(r"://|\.whl$", self.package or ""):
            raise MissingInformation(
                "Nodes that do not run --image need rayvive's wheel: the name is on no public index, where "
                "anyone could publish under it. Pass --package with the wheel's path or URL. "
                "`pip wheel --no-deps .` in a clone makes one."
            )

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
            ("--package", self.package, r"[^-].*", "a wheel's path or URL"),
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
