"""`rayvive stack`."""

from __future__ import annotations

import functools
import shlex

import click


@click.command("stack")
@click.argument("folder", metavar="DIR")
@click.option("--release", required=True, metavar="VERSION", help="The release of Ray, such as 0.8.5.")
@click.option(
    "--framework",
    "frameworks",
    type=click.Choice(["tf", "torch"]),
    multiple=True,
    default=["tf"],
    help="What to install; give it twice for both.  [default: tf]",
)
@click.option(
    "--core",
    type=click.Choice(["original", "portable"]),
    help="The release's own core, or a later one with arm64 wheels.  [default: original, where it runs]",
)
@click.option("--metal", is_flag=True, help="Add Apple's GPU plugin, if it computes what the CPU does.")
@click.option("--python", metavar="PYTHON", help="A version or an interpreter, in place of the default one.")
def stack_command(
    folder: str, release: str, frameworks: tuple[str, ...], core: str | None, metal: bool, python: str | None
) -> None:
    """Make an environment with the real old Ray in DIR, without Docker.

    DIR must be new or empty. Python and the packages are downloaded, which takes 1 to 3 GB.

    \b
    Example:
      rayvive stack old-ray --release 0.8.5
      old-ray/bin/python train.py
    """
    from rayvive.doctor import require_metal_in_stack
    from rayvive.real_ray.stacks import make_stack, plan_stack

    plan = plan_stack(release, frameworks, core, metal=metal)
    check = require_metal_in_stack if metal else None
    progress = functools.partial(click.echo, err=True)
    interpreter = make_stack(folder, plan, python=python, check=check, progress=progress)
    click.echo(f"Made {plan}. Run a script with: {shlex.quote(str(interpreter))} SCRIPT")
