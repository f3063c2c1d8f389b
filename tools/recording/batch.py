"""Record several cases in one process of one old stack. Started by record.py, which isolates it."""

import gc
import json
import os
import pickle
import platform
import random
import shutil
import sys
import time
import traceback
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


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
    if "include_dashboard" in accepted:
        accepted.discard("include_webui")
    ray.init(**{key: options[key] for key in accepted})


def spaces_of(case):
    from definitions import DEFAULT_POLICY
    from environments import gym, make_space

    if case.env:
        env = gym.make(case.env)
        return {DEFAULT_POLICY: (env.observation_space, env.action_space)}
    policies = case.policies or {DEFAULT_POLICY: case}
    return {key: (make_space(p.observation_space), make_space(p.action_space)) for key, p in policies.items()}


def record_case(case, folder):
    """Write the case into `folder`; returns a line on how varied its actions are."""
    import greedy
    import rollout
    import training
    from environments import describe_space

    framework = __import__("torch" if case.framework == "torch" else "tensorflow")
    seed = zlib.crc32(case.name.encode())
    rng, spaces = np.random.RandomState(seed), spaces_of(case)
    for set_seed in (random.seed, np.random.seed, getattr(framework, "manual_seed", int)):
        set_seed(seed)

    training.register(case, ROOT)
    with ExitStack() as stack:
        if not case.iterations:
            stack.enter_context(greedy.greedy_distributions(case))
        trainer = stack.enter_context(training.trainer_of(case))
        for _ in range(case.iterations):
            trainer.train()
        training.perturb(trainer, case, spaces, rng)
        checkpoint = training.save(trainer, case, folder / "agent")
        orders = {
            key: training.unnamed_weights(training.policy_in(trainer, case, key), case) for key in spaces
        }

        if case.iterations:
            stack.close()
            stack.enter_context(greedy.greedy_distributions(case))
            trainer = stack.enter_context(training.trainer_of(case))
        else:  # building a trainer is most of the cost, and an untrained one holds nothing but its weights
            training.perturb(trainer, case, spaces, rng)
        trainer.restore(str(checkpoint))
        rollouts = {key: rollout.record(trainer, case, key, *pair, rng) for key, pair in spaces.items()}

    (folder / "expected").mkdir()
    for policy_id, arrays in rollouts.items():
        np.savez_compressed(folder / "expected" / f"{policy_id}.npz", **arrays)
    if case.model_file and case.keeps_model_file:
        shutil.copyfile(ROOT / case.model_file, folder / "models.py")
    if checkpoint.is_dir():
        checkpoint = next(checkpoint.glob("checkpoint-*[0-9]"), checkpoint)
    description = {
        "ray": case.ray,
        "python": platform.python_version(),
        "framework": case.framework,
        "framework_version": str(framework.__version__),
        "algorithm": case.algorithm,
        "checkpoint": str(checkpoint.relative_to(folder)),
        "policies": {
            key: {
                "observation_space": describe_space(observations),
                "action_space": describe_space(actions),
                "recurrent": "state_0" in rollouts[key],
                **({"saved_order": orders[key]} if orders[key] else {}),
            }
            for key, (observations, actions) in spaces.items()
        },
        "custom_model": bool(case.model_file),
        "notes": case.notes,
        **case.extra,
    }
    (folder / "case.json").write_text(json.dumps(description, indent=1) + "\n")
    return "; ".join(dict.fromkeys(summary(arrays) for arrays in rollouts.values()))


def summary(arrays):
    if not all(np.isfinite(array).all() for name, array in arrays.items() if name.startswith("action")):
        raise ValueError("the policy's actions are not finite")
    distinct = [len(np.unique(array, axis=0)) for name, array in arrays.items() if name.startswith("action")]
    extras = [name for name in ("logits", "value", "state_0", "env_action") if name in arrays]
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
