#!/usr/bin/env python3
"""Train, save and record cases on the published Ray releases that they name.

Example: record.py tools/recording/cases/algorithms.py 'ray085_*'

Cases that exist are left alone, unless --again is given. Stacks are made and cached as for `verify`.
Ray runs in namespaces of its own: it reaches no network, and none of its processes outlives the run.
"""

import argparse
import fnmatch
import json
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from rayvive.isolation import isolated
from rayvive.real_ray.stacks import cached_stack

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SECONDS_FOR_A_CASE = 900


def run_batch(cases, stack, scratch):
    """Yields what became of each case. Those that were recorded are under scratch/cases."""
    plan, log, outcomes = scratch / "plan.pkl", scratch / "log", scratch / "outcomes.jsonl"
    plan.write_bytes(pickle.dumps(cases, protocol=4))
    outcomes.touch()
    environment = {
        **{key: value for key, value in os.environ.items() if key.startswith("OPENBLAS")},
        "PATH": f"{stack / 'bin'}:{os.environ['PATH']}",
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "PYTHONPATH": os.pathsep.join([str(HERE), str(ROOT / "legacy")]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "LC_ALL": "C.UTF-8",
        "OMP_NUM_THREADS": "1",
        "RAYVIVE_STOCK_RAY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "TF_CPP_MIN_LOG_LEVEL": "2",
    }
    limit = ["timeout", "--signal=KILL", str(SECONDS_FOR_A_CASE * len(cases))]
    command = isolated([*limit, stack / "bin" / "python", HERE / "batch.py", plan])
    if command is None:
        sys.exit("This system gives no network namespace, and Ray is not started without one.")
    with open(log, "w") as output:
        process = subprocess.Popen(command, env=environment, cwd=scratch, stdout=output, stderr=output)
    waiting = [case.name for case in cases]
    with open(outcomes) as lines:
        has_ended = False
        while not has_ended:
            try:
                has_ended = process.wait(timeout=1) is not None
            except subprocess.TimeoutExpired:
                has_ended = False
            for outcome in map(json.loads, lines.readlines()):
                waiting.remove(outcome["name"])
                yield outcome
    for name in waiting:
        yield {"name": name, "error": log.read_text(errors="replace") + "\nThe process ended early."}


def blank_out(folder, paths):
    """Overwrite this machine's paths with filler of the same length, which keeps pickles valid."""
    texts = sorted({os.fsencode(path) for path in paths}, key=len, reverse=True)
    for file in folder.rglob("*"):
        if file.is_file() and file.suffix != ".npz":
            content = file.read_bytes()
            for text in texts:
                content = content.replace(text, b"/" + b"x" * (len(text) - 1))
            file.write_bytes(content)


def record(cases, stack, output):
    """Returns how many failed."""
    by_name, failed = {case.name: case for case in cases}, 0
    with tempfile.TemporaryDirectory(prefix="rec") as scratch:
        interpreter_home = (stack / "bin" / "python").resolve().parents[1]
        for outcome in run_batch(cases, stack, Path(scratch)):
            case = by_name[outcome["name"]]
            if "error" in outcome:
                failed += 1
                print(f"FAIL {case.name}", *outcome["error"].splitlines()[-20:], sep="\n    ", flush=True)
                continue
            made, target = Path(scratch) / "cases" / case.name, output / case.folder / case.name
            blank_out(made, [scratch, stack.parent, interpreter_home, ROOT])
            shutil.rmtree(target, ignore_errors=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(str(made), str(target))
            size = sum(file.stat().st_size for file in target.rglob("*") if file.is_file())
            cost = f"{size // 1000} KB, {outcome['cpu_seconds']:.0f} s of CPU"
            print(f"ok   {case.name}: {outcome['summary']} ({cost})", flush=True)
    return failed


def find_stack(cases, args):
    if args.python:
        return args.python.absolute().parents[1]
    if args.stacks and (args.stacks / cases[0].ray).is_dir():
        return (args.stacks / cases[0].ray).resolve()
    frameworks = sorted({"torch" if case.framework == "torch" else "tf" for case in cases})
    versions = {"tf": cases[0].tensorflow} if cases[0].tensorflow else None
    return cached_stack(cases[0].ray, frameworks, "original", versions=versions, progress=print).parents[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", help="a Python file that lists CASES")
    parser.add_argument("patterns", nargs="*", default=["*"], help="which cases, by name; default: all")
    parser.add_argument("--stacks", type=Path, help="a folder of stacks, each named by its release")
    parser.add_argument("--python", type=Path, help="the Python of a stack of your own, for every case")
    parser.add_argument("--output", type=Path, default=ROOT, help="where the cases' folders are")
    parser.add_argument("--again", action="store_true", help="replace cases that exist")
    args = parser.parse_args()

    listed = runpy.run_path(args.file)["CASES"]
    cases = [case for case in listed if any(fnmatch.fnmatch(case.name, p) for p in args.patterns)]
    if not cases:
        parser.error(f"{args.file} has no case that matches {' '.join(args.patterns)}")
    batches = defaultdict(list)  # eager execution cannot be switched off again, so it gets its own process
    for case in cases:
        if args.again or not (args.output / case.folder / case.name / "case.json").exists():
            batches[case.ray, case.is_eager, case.tensorflow].append(case)
    failed = sum(record(batch, find_stack(batch, args), args.output) for batch in batches.values())
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
