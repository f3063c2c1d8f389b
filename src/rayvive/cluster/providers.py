"""How each cloud spells a region, a machine and a worker that may be taken away."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rayvive.cluster.plan import ClusterPlan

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
