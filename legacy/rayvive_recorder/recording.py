"""Restoring an agent on this stack, playing it, and writing what it computed.

A job is plain data:

    files            paths of the agent's files, the trainer's state first
    checkpoint       the path that RLlib would be given
    new_stack        whether it is of the new API stack
    tensorflow_version  the major version that the user said it was trained on, if any
    algorithm, framework, model_file, import_roots, model_class, steps, seed
    policies         {id: {config, observation_space, action_space, env, observation_dicts}},
                     as rayvive read them
    script           the training script, if one was given; verify/users_code.py lists its entries
    given            which of "config", "observation_space" and "action_space" the user gave

What rayvive read is used only where the user gave it, or where Ray's own files do not have it. So a
mistake in rayvive's reading shows as a difference.
"""

import platform
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from rayvive_recorder import greedy, release, sampling, settings, spaces, trainer, user_models
from rayvive_recorder.checkpoint import Checkpoint, Setup, Spec
from rayvive_recorder.games import Enough, Game
from rayvive_recorder.script import Script

Job = Dict[str, Any]
_SPACES = ("observation_space", "action_space")


def record(job: Job, case: Path, scratch: Path, code: Optional[Path] = None) -> Dict[str, Any]:
    """Write `expected/` into the folder `case`, and return the entries of its `case.json`."""
    if job["framework"] != "torch":
        release.set_up_tensorflow(job.get("tensorflow_version"))
    script = Script(job, code) if job.get("script") else None
    if script:
        script.import_modules()
    module = job["model_file"] and user_models.run(Path(job["model_file"]), job["import_roots"])
    games, details = (
        _play_new_stack(job) if job["new_stack"] else _play_old_stack(job, module, script, scratch)
    )

    (case / "expected").mkdir(parents=True)
    policies = {}
    for policy_id, game in games.items():
        arrays = game.arrays()
        np.savez_compressed(str(case / "expected" / f"{policy_id}.npz"), **arrays)
        policies[policy_id] = {name: spaces.to_json(getattr(game, name)) for name in _SPACES}
        policies[policy_id].update(recurrent="state_0" in arrays, inputs=game.inputs.name)
    library = sys.modules["torch" if details["framework"] == "torch" else "tensorflow"]
    return {
        "ray": release.text(release.version()),
        "python": platform.python_version(),
        **details,
        "framework_version": str(library.__version__),
        **({} if details["framework"] == "torch" else {"tensorflow_version": release.tensorflow_version()}),
        "algorithm": job["algorithm"],
        "seed": job["seed"],
        "sampled": True,
        "policies": policies,
    }


def _game(job: Job, policy_id: str, own: Spec) -> Game:
    policy = job["policies"][policy_id]
    chosen = (
        spaces.to_gym(policy[name]) if name in job["given"] or space is None else space
        for name, space in zip(_SPACES, own)
    )
    return Game(*chosen, policy["env"], job["steps"], job["seed"], policy.get("observation_dicts") == "plain")


def _own_spec(job: Job, policy_id: str, checkpoint: Checkpoint, setup: Optional[Setup]) -> Spec:
    """The spaces as Ray's own files have them, or else as the script made them here."""
    saved = checkpoint.spec(policy_id)
    if setup is None:
        return saved
    scripted = setup.spaces(policy_id, [spaces.to_gym(job["policies"][policy_id][name]) for name in _SPACES])
    return Spec(*(other if space is None else space for space, other in zip(saved, scripted)))


def _unconfirmed_spaces(games: Dict[str, Game], specs: Dict[str, Spec]) -> List[str]:
    """Those that neither Ray's own files, the script nor a standard environment gave."""
    return sorted(
        {
            f"the {name.replace('_', ' ')}"
            for policy_id, game in games.items()
            for name, own in zip(_SPACES, specs[policy_id])
            if game.inputs.is_random
            and (own is None or spaces.to_json(own) != spaces.to_json(getattr(game, name)))
        }
    )


def _play_new_stack(job: Job) -> Tuple[Dict[str, Game], Dict[str, Any]]:
    from rayvive_recorder import new_stack

    games = {policy_id: _game(job, policy_id, Spec()) for policy_id in job["policies"]}
    with suppress(Enough):
        new_stack.play(job, games)
    is_inferred = release.version() < (2, 39) and any(
        policy["config"].get("connectors") for policy in job["policies"].values()
    )
    taken = [f"the {name.replace('_', ' ')}" for name in job["given"]]
    taken += ["the connectors' order and settings"] * is_inferred
    return games, {"framework": job["framework"], "config_read_by": "ray", "taken_from_rayvive": taken}


def _play_old_stack(
    job: Job, module: Optional[ModuleType], script: Optional[Script], scratch: Path
) -> Tuple[Dict[str, Game], Dict[str, Any]]:
    checkpoint = Checkpoint([Path(file) for file in job["files"]], list(job["policies"]))
    setup = script and script.setup
    specs = {policy_id: _own_spec(job, policy_id, checkpoint, setup) for policy_id in job["policies"]}
    games = {policy_id: _game(job, policy_id, spec) for policy_id, spec in specs.items()}
    shared, overrides, reader = settings.choose(job, checkpoint, setup)
    if module or script:
        configs = [shared, *overrides.values()]
        if module:
            user_models.register(module, job["model_class"], configs)
        else:
            script.register_missing(configs)
        user_models.flatten_values(configs)
        for config in configs:
            settings.restore_printed_spaces(
                config, [getattr(g, name) for g in games.values() for name in _SPACES]
            )

    is_evolution = job["algorithm"] in trainer.EVOLUTION
    with greedy.distributions(job["framework"], is_evolution):
        built = trainer.build(job, shared, overrides, games, scratch)
        trainer.restore(built, job["algorithm"], checkpoint, games)
        if is_evolution:
            sampling.play_evolution(built, games)
        else:
            sampling.play(trainer.local_worker(built), games)
    details = {"framework": trainer.framework_of(built.config), "config_read_by": reader}
    return games, {**details, "taken_from_rayvive": _unconfirmed_spaces(games, specs)}
