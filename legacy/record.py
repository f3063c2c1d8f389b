"""Records an agent on the old stack. `rayvive record` runs it as: python record.py WORK_FOLDER [MODEL_FILE]

The folder holds `job.pickle` and the checkpoint. It gains `<index>.npz` for each policy, and `result.json`.
"""

import json
import os
import pickle
import platform
import sys
import traceback
from pathlib import Path
from typing import Any, Dict, Optional

from rayvive_recorder import loopback
from rayvive_recorder.failures import Refusal, describe


def record(job: Dict[str, Any], folder: Path, model_file: Optional[Path]) -> Dict[str, Any]:
    from rayvive_recorder.release import import_rllib

    release = import_rllib(job["earliest_release"], job["latest_release"])

    import numpy as np
    from rayvive_recorder import checkpoint, rollout, user_models
    from rayvive_recorder.trainer import build_trainer, framework_of

    if model_file:
        user_models.register(model_file, job["model_class"], job["policies"])
    trainer = build_trainer(job, folder)
    checkpoint.restore(trainer, folder / "checkpoint", job["policies"])

    policies = {}
    for index, (policy_id, policy) in enumerate(job["policies"].items()):
        source = rollout.choose_source(policy, job["seed"])
        arrays = rollout.play(trainer, policy_id, policy, source, job["steps"])
        np.savez_compressed(str(folder / f"{index}.npz"), **arrays)
        policies[policy_id] = {"recurrent": "state_0" in arrays, "inputs": source.name}
    return {
        "stack": {"ray": release, "python": platform.python_version(), **framework_of(trainer)},
        "policies": policies,
        "siblings": user_models.imported_siblings(model_file) if model_file else [],
    }


def main() -> None:
    folder, model_file = Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else None
    job = pickle.loads((folder / "job.pickle").read_bytes())
    try:
        if job["own_network"]:
            loopback.bring_up()
        result = record(job, folder, model_file)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        refusal = error if isinstance(error, Refusal) else describe(error, model_file)
        result = {"failure": str(refusal), "kind": refusal.kind}
    (folder / "result.json").write_text(json.dumps(result))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # some trainers leave threads that never end


if __name__ == "__main__":
    main()
