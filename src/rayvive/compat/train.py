"""`rllib train`, up to Ray 2.0: its flags, which scripts extend, and the experiments that they describe."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from rayvive.compat import tune
from rayvive.compat.trainer import Trainer
from rayvive.errors import RayviveError

ParserCreator = Callable[..., argparse.ArgumentParser] | None

# The flags of every release, each with its default. That gives its type; a bare type has no default.
_OF_TUNE: dict[str, Any] = {
    **dict.fromkeys(["run", "restore", "export-formats", "trial-name-creator", "sync-function"], str),
    **dict.fromkeys(["checkpoint-at-end", "sync-on-checkpoint", "no-sync-on-checkpoint"], False),
    **{name: {} for name in ("stop", "config", "scheduler-config")},
    "checkpoint-freq": 0,
    "checkpoint-score-attr": "training_iteration",
    "keep-checkpoints-num": int,
    "local-dir": tune.DEFAULT_RESULTS_DIR,
    "max-failures": 3,
    "num-samples": 1,
    "resources-per-trial": json.loads,
    "scheduler": "FIFO",
    "upload-dir": "",
}
_OF_RLLIB: dict[str, Any] = {
    **dict.fromkeys(["env", "framework", "ray-address", "redis-address"], str),
    **dict.fromkeys(["torch", "eager", "trace", "resume", "queue-trials"], False),
    **dict.fromkeys(["local-mode", "ray-ui", "no-ray-ui"], False),
    **dict.fromkeys(["ray-num-cpus", "ray-num-gpus", "ray-num-nodes", "ray-memory"], int),
    **dict.fromkeys(["ray-object-store-memory", "ray-redis-max-memory"], int),
    "experiment-name": "default",
}


def make_parser(parser_creator: ParserCreator = None, **options: Any) -> argparse.ArgumentParser:
    """Tune's parser. A script may add a flag that another release had here, and so replaces ours."""
    parser = (parser_creator or argparse.ArgumentParser)(**{"conflict_handler": "resolve", **options})
    return _with_flags(parser, _OF_TUNE)


def create_parser(parser_creator: ParserCreator = None) -> argparse.ArgumentParser:
    """RLlib's parser."""
    parser = _with_flags(make_parser(parser_creator), _OF_RLLIB)
    parser.add_argument("-f", "--config-file")
    for flag in ("-v", "-vv"):
        parser.add_argument(flag, action="store_true")
    return parser


def _with_flags(parser: argparse.ArgumentParser, flags: dict[str, Any]) -> argparse.ArgumentParser:
    for name, default in flags.items():
        if default is False:
            parser.add_argument(f"--{name}", action="store_true")
        elif callable(default):
            parser.add_argument(f"--{name}", type=default)
        elif default == {}:
            parser.add_argument(f"--{name}", type=json.loads, default="{}")
        else:
            parser.add_argument(f"--{name}", type=type(default), default=default)
    return parser


def main() -> None:
    """Run `python -m ray.rllib.train`."""
    run(create_parser().parse_args())


def run(args: Any, parser: Any = None) -> None:
    """Start Tune on the experiments of `-f FILE`, or else on that of the other flags."""
    if args.config_file:
        experiments = _read_experiments(args.config_file)
    elif args.run:
        experiments = {"default": {"run": args.run, "env": args.env, "config": args.config}}
    else:
        raise RayviveError(
            "`rllib train` needs -f FILE, or --run and --env. Give those that it was run with."
        )
    given = vars(args)
    framework = "torch" if given.get("torch") else "tfe" if given.get("eager") else given.get("framework")
    if "framework" in Trainer._default_config:
        flags = {"framework": framework}
    else:
        flags = {"use_pytorch": given.get("torch"), "eager": given.get("eager")}
    flags = {key: value for key, value in {**flags, "eager_tracing": given.get("trace")}.items() if value}
    for experiment in experiments.values():
        experiment["config"] = {**(experiment.get("config") or {}), **flags}
    tune.run_experiments(experiments)


def _read_experiments(file: str) -> dict[str, Any]:
    try:
        experiments = yaml.safe_load(Path(file).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())
        raise RayviveError(f"{file}: cannot be read ({cause}). Name the run's experiment file.") from error
    if not (
        isinstance(experiments, dict)
        and all(isinstance(each, dict) and each.get("run") for each in experiments.values())
    ):
        raise RayviveError(f"{file}: it is no experiment file, as in {{NAME: {{run: PPO, config: ...}}}}.")
    return experiments
