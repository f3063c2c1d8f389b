"""`rayvive convert` and `rayvive export`."""

from __future__ import annotations

from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.errors import printable


@click.command("convert")
@click.argument("path")
@click.option("-o", "--output", metavar="FOLDER", required=True, help="A new folder, or an earlier result.")
@load_options
def convert_command(path: str, output: str, hints: dict[str, Any]) -> None:
    """Store an agent as ONNX and JSON, which the base install opens with no hints.

    \b
    Example:
      rayvive convert agents/ray085_ppo_multiagent/agent -o converted
    """
    from rayvive.loading import load
    from rayvive.outputs import anything, check_writable
    from rayvive.runtime.stored_config import withheld_settings

    check_writable(output, anything, inputs=[path], is_folder=True)
    agent = load(path, **hints)
    agent.save(output)
    click.echo(printable(f"Wrote {output}, with the policies: {', '.join(agent.acting_policy_ids)}"))
    if withheld := withheld_settings(agent.config):
        click.echo(printable(f"Left out, since they may be private: env_config's {', '.join(withheld)}"))


@click.command("export")
@click.argument("path")
@click.option("-o", "--output", metavar="FILE", required=True, help="NAME.onnx, or NAME.pt for TorchScript.")
@click.option("--policy", "policy_id", metavar="ID", help="Which policy, if several can act.")
@click.option("--sample", is_flag=True, help="Sample as old RLlib did, from an input of random numbers.")
@click.option("--opset", type=int, metavar="N", help="The ONNX opset, from 13 up.  [default: 17]")
@click.option("--float32", is_flag=True, help="Leave no float64 in the file.")
@load_options
def export_command(
    path: str,
    output: str,
    policy_id: str | None,
    sample: bool,
    opset: int | None,
    float32: bool,
    hints: dict[str, Any],
) -> None:
    """Write one file, from raw observation to action, for another runtime.

    The file is run and compared with the policy first, and is refused if it differs.

    \b
    Example:
      rayvive export agents/overcooked_lstm_085/agent -o agent.onnx
    """
    from rayvive.loading import load
    from rayvive.runtime.export import export_policy

    policy = load(path, **hints).policy(policy_id)
    graph = export_policy(
        policy.spec, output, sample, opset=opset, float32=float32, is_capped=policy.is_capped
    )
    click.echo(printable(f"Wrote {output}"))
    for direction, ports in (("in ", graph.inputs), ("out", graph.outputs)):
        for name, port in ports.items():
            shape = ", ".join(["batch", *map(str, port.shape)])
            click.echo(printable(f"  {direction} {name}: {port.dtype} [{shape}]"))
