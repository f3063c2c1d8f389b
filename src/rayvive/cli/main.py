"""The entry point: finds a command, and turns expected failures into a message and an exit status."""

from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any

import click

from rayvive._version import __version__
from rayvive.errors import RayviveError, RayviveWarning

COMMANDS = (
    "inspect",
    "smoke",
    "convert",
    "export",
    "run",
    "evaluate",
    "cluster",
    "record",
    "verify",
    "build",
    "audit",
    "publish",
    "doctor",
)


class _LazyCommands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"rayvive.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        show_other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, RayviveWarning):
                click.echo(f"note: {message}", err=True)
            else:
                show_other(message, category, *place, **more)

        warnings.showwarning = show
        try:
            return super().invoke(ctx)
        except RayviveError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(error.exit_status)
        finally:
            warnings.showwarning = show_other


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rayvive")
def cli() -> None:
    """Load and run agents saved by old Ray RLlib releases.

    Exit status: 0 success, 1 a comparison or audit failed, 2 bad input or usage, 3 something is missing
    on this machine.

    \b
    Example:
      rayvive inspect ~/ray_results/PPO/my_trial
    """


def main() -> None:
    cli(prog_name="rayvive")
