"""Environments that hold a real old Ray, made without Docker."""

from rayvive.real_ray.stacks.catalogue import Plan, plan_stack, releases_here
from rayvive.real_ray.stacks.install import cached_stack, make_stack

__all__ = ["Plan", "cached_stack", "make_stack", "plan_stack", "releases_here"]
