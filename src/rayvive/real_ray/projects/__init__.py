"""Brings a whole old project onto the real old Ray: as a stack, or as a Docker image."""

from rayvive.real_ray.projects.docker import DockerPlan, plan_image, write_docker_folder
from rayvive.real_ray.projects.install import make_project_stack, plan_project_stack
from rayvive.real_ray.projects.plan import Options, ProjectPlan, plan_project

__all__ = [
    "DockerPlan",
    "Options",
    "ProjectPlan",
    "make_project_stack",
    "plan_image",
    "plan_project",
    "plan_project_stack",
    "write_docker_folder",
]
