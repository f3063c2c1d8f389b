"""The `smoke` target of a project's Dockerfile: `verify`, split over three stages of the build.

rayvive and the old Ray need different Pythons, and may run on different architectures. So one stage writes
each agent's job, the project's image records it, and a last stage compares the recordings with rayvive.

    python -m rayvive.real_ray.projects.smoke prepare|compare AGENTS.json JOBS
"""

from __future__ import annotations

import json
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rayvive.errors import MissingDependency, MissingInformation, RayviveError, printable
from rayvive.real_ray.verify.record import verify
from rayvive.resources import recipe_root


class _Exported(Exception):
    pass


@dataclass
class _Exporter:
    """A recorder that saves the job for a later stage, in place of running it."""

    job: Path
    code: Path | None = None

    def __str__(self) -> str:
        return "the image"

    def run(self, work: Path, code: Path | None, log: IO[bytes]) -> int:
        shutil.copytree(work, self.job)
        self.code = code
        raise _Exported


class _Importer(_Exporter):
    """A recorder that hands over what an earlier stage recorded."""

    def run(self, work: Path, code: Path | None, log: IO[bytes]) -> int:
        shutil.copytree(self.job, work, dirs_exist_ok=True)
        log.write(self.job.with_suffix(".log").read_bytes())
        return 0


def prepare(agents: list[dict[str, Any]], jobs: Path) -> None:
    """Write a job for each agent that has one, and `record.sh`, which runs them on the old Python."""
    shutil.copytree(recipe_root() / "legacy", jobs / "recorder")
    script = ["export CUDA_VISIBLE_DEVICES=", "python -c 'import ray.rllib, ray.tune' || exit"]
    for number, agent in enumerate(agents):
        exporter = _Exporter(jobs / str(number))
        with suppress(RayviveError, _Exported):  # `compare` meets the same error, and reports it
            verify(Path(agent["path"]), None, exporter, agent["hints"])
        if exporter.job.exists():
            arguments = [jobs / "recorder" / "record.py", exporter.job, *filter(None, [exporter.code])]
            log = shlex.quote(str(exporter.job.with_suffix(".log")))
            script.append(f"python {shlex.join(map(str, arguments))} >{log} 2>&1 || true")
    (jobs / "record.sh").write_text("\n".join([*script, ""]))


def compare(agents: list[dict[str, Any]], jobs: Path) -> bool:
    """Print a line for each agent. Return False if one failed, or none of them could be checked."""
    outcomes = []
    for number, agent in enumerate(agents):
        outcome, detail = _compare_agent(agent, jobs / str(number))
        print(printable(f"{outcome:<12}{agent['path']}: {detail}", keep="\n"))
        outcomes.append(outcome)
    if not agents:
        print("The project holds no agent, so only the import of RLlib was checked.")
    elif set(outcomes) == {"not checked"}:
        print("No agent could be checked. Give `rayvive dockerize` the hints that are named above.")
    return "FAIL" not in outcomes and set(outcomes) != {"not checked"}


def _compare_agent(agent: dict[str, Any], job: Path) -> tuple[str, str]:
    try:
        _, comparisons = verify(Path(agent["path"]), None, _Importer(job), agent["hints"])
    except RayviveError as error:
        lacks_hint = isinstance(error, MissingInformation | MissingDependency) and not job.exists()
        return "not checked" if lacks_hint else "FAIL", str(error)
    for policy_id, comparison in comparisons.items():
        if not comparison.agrees:
            return "FAIL", f"policy {policy_id!r} first differs at {comparison.first_difference}"
    return "ok", f"largest error {max(comparison.largest_error for comparison in comparisons.values()):.1e}"


def main() -> None:
    """Run one stage."""
    stage, listing, jobs = sys.argv[1:]
    agents = json.loads(Path(listing).read_bytes())
    if stage == "prepare":
        prepare(agents, Path(jobs))
    elif not compare(agents, Path(jobs)):
        sys.exit(1)


if __name__ == "__main__":
    main()
