"""`rayvive run`."""

from __future__ import annotations

import click


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--release", metavar="VERSION", help="The Ray that the script was written for.  [default: 0.8.5]"
)
@click.option(
    "--config",
    metavar="JSON|FILE",
    help="Answers to what a restore asks, such as '{\"tensorflow_version\": 1}'.",
)
@click.option(
    "--metal",
    is_flag=True,
    help="Let the script's own TensorFlow code use Apple's GPU, if that agrees with the CPU.",
)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.argument("script", metavar="SCRIPT.py")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run_command(
    release: str | None,
    config: str | None,
    metal: bool,
    is_module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run an old loading script, unchanged and without Ray.

    All that follows SCRIPT.py goes to the script. Its exceptions and exit status pass through.

    \b
    Example:
      rayvive run --release 1.1 play.py --checkpoint checkpoint_50/checkpoint-50
    """
    from rayvive.checkpoint import config_from_json
    from rayvive.compat.script import run_script

    if metal:
        from rayvive.doctor import require_metal, this_machine

        require_metal(this_machine())
    answers = config_from_json(config, "--config") if config and config.lstrip().startswith("{") else config
    run_script(script, arguments, is_module, release=release, config=answers, allow_metal=metal)
