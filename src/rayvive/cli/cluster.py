"""`rayvive cluster`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rayvive.errors import CheckFailed, printable


@click.command("cluster")
@click.option("--check", type=Path, metavar="FILE", help="Check this launcher file, and write nothing.")
@click.option("--provider", type=click.Choice(["gcp", "aws"]), help="The cloud to write a file for.")
@click.option("--image", help="The rllib image, in a registry that the nodes can pull from.")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Where to write; standard output otherwise.")
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@click.option("--name", default="rayvive", show_default=True, help="The cluster's name.")
@click.option("--project", help="The GCP project's id.")
@click.option("--region", help="By default us-central1 on GCP, us-west-2 on AWS.")
@click.option("--zone", help="An availability zone.")
@click.option("--arch", type=click.Choice(["amd64", "arm64"]), default="amd64", show_default=True)
@click.option("--head-machine", help="The head's machine type; by default one of --arch with 4 CPUs.")
@click.option("--worker-machine", help="The workers' machine type; the same default.")
@click.option("--machine-image", help="The machines' boot image; by default Ubuntu 24.04.")
@click.option("--min-workers", type=int, default=0, show_default=True)
@click.option("--max-workers", type=int, default=2, show_default=True)
@click.option("--preemptible/--on-demand", default=True, help="Workers are preemptible (spot) by default.")
@click.option("--resource", multiple=True, metavar="NAME=COUNT", help="A custom resource of each worker.")
@click.option("--tpu", metavar="TYPE", help="Make the workers TPU hosts of this type, such as v3-8.")
@click.option("--tpu-runtime", help="The TPU hosts' software version.")
@click.option("--worker-image", help="Another image for the workers; Python and Ray are pinned in it.")
@click.option("--no-docker", is_flag=True, help="Run no image: pin Python and Ray on every machine.")
@click.option("--python", metavar="VERSION", help="The Python to pin; by default this one.")
@click.option("--ray", metavar="VERSION", help="The Ray to pin; by default the one installed here.")
@click.option("--package", metavar="WHEEL|URL", help="rayvive's wheel, for nodes that do not run --image.")
def cluster_command(
    check: Path | None, output: Path | None, force: bool, no_docker: bool, resource: list[str], **plan: Any
) -> None:
    """Write a file for Ray's cluster launcher, or check one.

    The head is an on-demand machine. Every node runs the same image, so the same Python and Ray.

    \b
    Example:
      rayvive cluster --provider gcp --project my-project --image example.org/rayvive:rllib -o cluster.yaml
      rayvive cluster --check cluster.yaml
    """
    if (check is None) == (plan["provider"] is None):
        raise click.UsageError("Pass either --provider, to write a file, or --check FILE.")
    if check is not None:
        context = click.get_current_context()
        if (
            sum(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params)
            > 1
        ):
            raise click.UsageError("--check only reads a file, and takes no other option.")
        _report_check(check)
        return
    if no_docker == (plan["image"] is not None):
        raise click.UsageError(
            "Pass either --image, with the name of your pushed rllib image, or --no-docker."
        )

    from rayvive.cluster.launcher_file import launcher_text, write_launcher_file
    from rayvive.cluster.plan import ClusterPlan, parse_resources

    cluster = ClusterPlan(resources=parse_resources(resource), **plan)
    if output is None:
        click.echo(launcher_text(cluster), nl=False)
    else:
        write_launcher_file(cluster, output, replace=force)
        click.echo(printable(f"Wrote {output}. Start the cluster with `ray up`."), err=True)


def _report_check(path: Path) -> None:
    from rayvive.cluster.check import check_file

    findings = check_file(path)
    for finding in findings:
        click.echo(printable(f"{finding.severity} ({finding.kind}): {finding.message}"))
    if faults := sum(finding.severity == "fault" for finding in findings):
        raise CheckFailed(
            f"{path}: {faults} {'fault' if faults == 1 else 'faults'} to correct before `ray up`."
        )
    click.echo(printable(f"{path}: passes Ray's schema, and has no fault that the file can show."))
