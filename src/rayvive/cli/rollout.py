"""`rayvive rollout`."""

from __future__ import annotations

import click


@click.command(
    "rollout",
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    add_help_option=True,
)
@click.option(
    "--release", metavar="VERSION", help="The Ray that saved the agent, where the files leave it open."
)
@click.option(
    "--import",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="A module or .py file to run first, which registers the environment or the model.",
)
@click.argument("arguments", metavar="CHECKPOINT [FLAGS]...", nargs=-1, type=click.UNPROCESSED)
def command(release: str | None, modules: tuple[str, ...], arguments: tuple[str, ...]) -> None:
    """Play a checkpoint as `rllib rollout` and `rllib evaluate` did, with their flags.

    \b
    Flags:
      --run NAME, --algo NAME   the algorithm, where the files do not name it
      --env ID                  in place of the saved environment
      --config JSON             settings to lay over the saved ones
      --steps N, --episodes N   when to stop [default: 10000 steps]
      --out FILE                a pickle of each episode's steps; also --save-info,
                                --use-shelve and --track-progress
      --render, --no-render     whether to show the environment

    \b
    Example:
      rayvive rollout checkpoint_50/checkpoint-50 --run PPO --episodes 3 --no-render
    """
    from rayvive.compat.script import run_rollout

    run_rollout(arguments, release, modules)
