"""`rayvive serve`."""

from __future__ import annotations

import os
import re
from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.errors import RayviveError, import_extra


@click.command("serve")
@click.argument("path")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one."
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token or --no-token."
)
@click.option("--token", help="What clients must send. RAYVIVE_TOKEN does the same, unseen by other users.")
@click.option("--no-token", is_flag=True, help="Let anyone who can reach --host use the agent.")
@load_options
def serve_command(
    path: str, port: int, host: str, token: str | None, no_token: bool, hints: dict[str, Any]
) -> None:
    """Answer requests for actions over HTTP. /docs describes them.

    \b
    Example:
      rayvive serve agents/ray085_ppo_default/agent --port 8000
      curl localhost:8000/act -d '{"obs": [0.01, 0.02, 0.03, 0.04]}'
    """
    token = os.environ.get("RAYVIVE_TOKEN") if token is None else token
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise RayviveError(
            "The token is empty, or holds a space or a character outside ASCII. Choose another."
        )
    if token and no_token:
        raise RayviveError("--no-token contradicts --token or RAYVIVE_TOKEN. Give only one.")
    for module in ("orjson", "starlette", "uvicorn"):
        import_extra(module, "serve", "Serving an agent")

    from rayvive.loading import load
    from rayvive.serving.server import make_app, open_socket, serve

    local_only = not (token or no_token)
    with open_socket(host, port, local_only) as listener:
        # JSON gives plain dicts, so an agent that must ask how to read them asks now.
        app = make_app(load(path, **hints).with_dict_order(None), token, local_only)
        address, port = listener.getsockname()[:2]
        click.echo(f"Serving at http://{f'[{address}]' if ':' in address else address}:{port}", err=True)
        serve(app, listener)
