"""The entry point, which finds a command and runs it."""

from __future__ import annotations

import importlib
from typing import Any

import click

from rayvive._version import __version__
from rayvive.cli.endings import failures_in_one_line, signals_unwind, system_errors_in_one_line

COMMANDS = (
    "inspect",
    "smoke",
    "convert",
    "export",
    "run",
    "rollout",
    "evaluate",
    "cluster",
    "stack",
    "record",
    "verify",
    "build",
    "audit",
    "publish",
    "doctor",
)
# Such a program keeps its own tracebacks, signals and standard output.
_RUN_A_USERS_PROGRAM = ("run", "rollout")
_COMMAND = "rayvive.command"


class _LazyCommands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"rayvive.cli.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_COMMAND] = next(iter(args), None)
        if ctx.meta[_COMMAND] in COMMANDS:
            return super().parse_args(ctx, args)
        with failures_in_one_line(), system_errors_in_one_line():  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with failures_in_one_line():
            if ctx.meta[_COMMAND] in _RUN_A_USERS_PROGRAM:
                return super().invoke(ctx)
            with system_errors_in_one_line(), signals_unwind():
                return super().invoke(ctx)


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
