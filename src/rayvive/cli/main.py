"""The entry point: finds a command, runs it, and turns a failure into one line and an exit status."""

from __future__ import annotations

import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from rayvive._version import __version__
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.signals import unwind_on_signal

# Each command, and the module of this package that defines it.
COMMANDS = {
    "inspect": "inspect",
    "convert": "export",
    "export": "export",
    "evaluate": "evaluate",
    "rollout": "evaluate",
    "run": "run",
    "serve": "serve",
    "finetune": "finetune",
    "cluster": "cluster",
    "stack": "stack",
    "dockerize": "stack",
    "record": "verify",
    "verify": "verify",
    "smoke": "verify",
    "build": "wheels",
    "audit": "wheels",
    "publish": "wheels",
    "doctor": "doctor",
}
_COMMAND = "rayvive.command"
_BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE


@contextmanager
def _report_errors() -> Iterator[None]:
    show_other, shown = warnings.showwarning, set[str]()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, RayviveWarning):
            show_other(message, category, *place, **more)
        elif str(message) not in shown:  # `verify` reads an agent twice
            shown.add(str(message))
            click.echo(f"note: {message}", err=True)

    warnings.showwarning = show
    try:
        yield
    except RayviveError as error:
        with suppress(OSError):
            click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    finally:
        warnings.showwarning = show_other


@contextmanager
def _convert_system_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            yield
        finally:
            _flush_standard_output()
    except BrokenPipeError:
        sys.exit(_BROKEN_PIPE_STATUS)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise RayviveError(f"{place}{error.strerror or error}. Mend that, and try again.") from error
    except MemoryError as error:
        raise MissingDependency("This machine ran out of memory. Free some, and try again.") from error


def _flush_standard_output() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # Or Python tries again as it exits, and prints its own complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from error


class _LazyCommands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"rayvive.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_COMMAND] = next(iter(args), None)
        if ctx.meta[_COMMAND] in COMMANDS:
            return super().parse_args(ctx, args)
        with _report_errors(), _convert_system_errors():  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _report_errors():
            if ctx.meta[_COMMAND] == "run":  # the user's script keeps its own errors and signals
                return super().invoke(ctx)
            with _convert_system_errors(), unwind_on_signal():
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
