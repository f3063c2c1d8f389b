"""`rayvive publish`"""

from __future__ import annotations

from pathlib import Path

import click

from rayvive.errors import RayviveError, import_extra, printable
from rayvive.outputs import user_path

FOLDER = click.Path(file_okay=False)


@click.command()
@click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--folder", type=FOLDER, help="Write a static index here, or add to one.")
@click.option("--index-url", "--repository-url", metavar="URL", help="Upload to this index with twine.")
@click.option("--simple-url", metavar="URL", help="Where pip reads that index. Default: its URL + /simple.")
@click.option("--records", type=FOLDER, help="Where an upload's records go. Default: beside the first wheel.")
@click.option("--label", help="The local version label of Ray's wheels. Default: the one they have.")
@click.option(
    "--license",
    "license_files",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A licence or notice file to add to Ray's wheels.",
)
def command(
    wheels: tuple[Path, ...],
    folder: str | None,
    index_url: str | None,
    simple_url: str | None,
    records: str | None,
    label: str | None,
    license_files: tuple[Path, ...],
) -> None:
    """Audit wheels, and publish them with their sums, SBOM, provenance and licences.

    There is no default index. An upload logs in with TWINE_USERNAME and TWINE_PASSWORD. A file that is there
    already is skipped, and a different one of the same name is refused.

    \b
    Example:
      rayvive publish dist --folder site
    """
    if (folder is None) == (not index_url):
        raise RayviveError("Say where to publish: either --folder FOLDER or --index-url URL.")
    if folder and (simple_url or records):
        raise RayviveError("--simple-url and --records go with --index-url. A folder holds its own records.")
    for module in ("rayvive.wheels.publish", "twine", "wheel"):
        import_extra(module, "build", "Publishing")
    from rayvive.wheels.publish import prepared, publish_to_folder, publish_to_index
    from rayvive.wheels.remote_index import RemoteIndex

    index = RemoteIndex(index_url, simple_url) if index_url else None
    beside = wheels[0] if wheels[0].is_dir() else wheels[0].parent
    home = user_path(next(place for place in (folder, records, beside) if place is not None))
    with prepared(wheels, label, license_files) as releases:
        outcomes = publish_to_index(releases, index, home) if index else publish_to_folder(releases, home)
    for outcome in outcomes:
        state = "already there" if outcome.was_there else "published"
        click.echo(printable(f"{state:13}  {outcome.sha256}  {outcome.wheel}"))
    click.echo(printable(f"Sums, SBOMs, provenance and licences are in {home}"))
