"""Make and record several cases in one process of one old stack. Started by record.py, which isolates it."""

import gc
import json
import os
import pickle
import random
import shutil
import sys
import time
import traceback
import zlib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
STEPS = 24


def start_ray(cases):
    import inspect

    import ray
    import training

    needs_workers = any(training.user_config(case).get("num_workers", 1) for case in cases)
    options = {
        "local_mode": all(map(training.fits_one_process, cases)),  # workers are slow to start
        "num_cpus": 2 if needs_workers else 1,
        "object_store_memory": 200 * 2**20,
        "redis_max_memory": 50 * 2**20,
        "include_webui": False,
        "include_dashboard": False,
        "temp_dir": str(Path.home() / "ray"),
        "_temp_dir": str(Path.home() / "ray"),
    }
    known = inspect.signature(ray.init).parameters
    accepted = {key for key in options if key in known or (key == "_temp_dir" and "kwargs" in known)}
    if cases[0].version >= (2, 39):  # local mode is gone, and a trainer without workers needs no Ray
        return
    if "include_dashboard" in accepted:
        accepted.discard("include_webui")
    ray.init(**{key: options[key] for key in accepted})


def job_of(case, checkpoint, config_file):
    from definitions import Policy
    from rayvive_recorder.games import DEFAULT_POLICY
    from rayvive_recorder.spaces import gym, to_json

    single = "default_policy" if case.is_evolution else DEFAULT_POLICY
    policies = case.policies or {single: Policy(case.observation_space, case.action_space)}
    if case.env:
        env = gym.make(case.env)
        policies = {
            key: Policy(to_json(env.observation_space), to_json(env.action_space)) for key in policies
        }
    files = [checkpoint]
    if checkpoint.is_dir():
        patterns = ("checkpoint-*[0-9]", "algorithm_state.*", "policies/*/policy_state.*")
        files = [file for pattern in patterns for file in checkpoint.glob(pattern)]
    return {
        "files": [*files, *([config_file] if config_file and config_file.exists() else [])],
        "checkpoint": str(checkpoint),
        "new_stack": case.new_stack,
        "algorithm": case.algorithm,
        "framework": case.framework,
        "model_file": None,  # `training.register` has run it
        "steps": STEPS,
        "seed": zlib.crc32(case.name.encode()),
        "given": [],
        "policies": {
            key: {**vars(policy), "config": case.config, "env": case.env} for key, policy in policies.items()
        },
    }


def record_case(case, folder):
    """Write the case into `folder`; returns a line on how varied its actions are."""
    import training
    from rayvive_recorder.recording import record

    framework = __import__("torch" if case.framework == "torch" else "tensorflow")
    seed = zlib.crc32(case.name.encode())
    for set_seed in (random.seed, np.random.seed, getattr(framework, "manual_seed", int)):
        set_seed(seed)

    training.register(case, ROOT)
    rng, config_file, orders = np.random.RandomState(seed), None, {}
    if case.new_stack:
        import new_stack_training

        checkpoint = new_stack_training.make(case, folder / "agent", rng)
    else:
        checkpoint, config_file, orders = training.make(case, folder / "agent", rng)
    details = record(job_of(case, checkpoint, config_file), folder, Path.home())

    if case.model_file and case.keeps_model_file:
        shutil.copyfile(ROOT / case.model_file, folder / "models.py")
    if checkpoint.is_dir():
        checkpoint = next(checkpoint.glob("checkpoint-*[0-9]"), checkpoint)
    for key, order in orders.items():
        details["policies"].get(key, {}).update({"saved_order": order} if order else {})
    details.update(checkpoint=str(checkpoint.relative_to(folder)), custom_model=bool(case.model_file))
    details.update(notes=case.notes, **case.extra)
    (folder / "case.json").write_text(json.dumps(details, indent=1) + "\n")
    return "; ".join(dict.fromkeys(summary(np.load(file)) for file in sorted(folder.glob("expected/*.npz"))))


def summary(arrays):
    if not all(np.isfinite(array).all() for name, array in arrays.items() if name.startswith("action")):
        raise ValueError("the policy's actions are not finite")
    distinct = [len(np.unique(array, axis=0)) for name, array in arrays.items() if name.startswith("action")]
    extras = [name for name in ("logits", "value", "state_0") if name in arrays]
    return f"{max(distinct)} distinct actions, with {', '.join(extras) or 'nothing else'}"


def main(plan):
    gc.set_threshold(500000)  # building a graph makes millions of objects, and frees few
    cases = pickle.loads(plan.read_bytes())
    if cases[0].version >= (1, 0) and all(case.framework != "torch" for case in cases):
        os.environ["RLLIB_TEST_NO_TORCH_IMPORT"] = "1"
    elif cases[0].version >= (1, 0) and all(case.framework == "torch" for case in cases):
        os.environ["RLLIB_TEST_NO_TF_IMPORT"] = "1"
    if cases[0].is_eager:
        import tensorflow as tf

        tf.compat.v1.enable_eager_execution()
    start_ray(cases)
    for case in cases:
        started = time.process_time()
        try:
            outcome = {"summary": record_case(case, plan.parent / "cases" / case.name)}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        outcome.update(name=case.name, cpu_seconds=time.process_time() - started)
        with open(plan.with_name("outcomes.jsonl"), "a") as outcomes:
            print(json.dumps(outcome), file=outcomes)
    os._exit(0)  # learner threads may never end; the namespace takes Ray's processes with it


if __name__ == "__main__":
    main(Path(sys.argv[1]))
