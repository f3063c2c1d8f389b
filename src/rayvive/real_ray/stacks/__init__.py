"""Stacks: virtual environments that hold a real old Ray, made without Docker."""

from rayvive.real_ray.stacks.catalogue import (
    Plan,
    framework_versions,
    plan_stack,
    releases_here,
    this_machine,
)
from rayvive.real_ray.stacks.environments import cached_stack, find_python, make_stack
from rayvive.real_ray.stacks.installers import (
    InstallFailed,
    Progress,
    can_get_python,
    platform_options,
    run,
    silent,
    stacks_home,
    uv,
)
from rayvive.real_ray.stacks.packages import add_patches, resolve, uv_pip
from rayvive.real_ray.stacks.portable import portable_wheel

__all__ = [
    "InstallFailed",
    "Plan",
    "Progress",
    "add_patches",
    "cached_stack",
    "can_get_python",
    "find_python",
    "framework_versions",
    "make_stack",
    "plan_stack",
    "platform_options",
    "portable_wheel",
    "releases_here",
    "resolve",
    "run",
    "silent",
    "stacks_home",
    "this_machine",
    "uv",
    "uv_pip",
]
