"""Records an agent on the old stack. `rayvive record` runs it as: python record.py WORK_FOLDER [MODEL_FILE]

The folder holds `job.pickle` and the agent's files. It gains `expected/` and `result.json`.
"""

import json
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any, Dict, Optional

from rayvive_recorder.failures import Refusal, describe
from rayvive_recorder.release import import_rllib


def run(job: Dict[str, Any], folder: Path, model_file: Optional[Path]) -> Dict[str, Any]:
    import_rllib(job["earliest_release"], job["latest_release"])

    from rayvive_recorder.recording import record
    from rayvive_recorder.user_models import imported_siblings

    job["files"] = [str(folder / file) for file in job["files"]]
    job.update(checkpoint=str(folder / job["checkpoint"]), model_file=model_file and str(model_file))
    details = record(job, folder, folder)
    return {"details": details, "siblings": imported_siblings(model_file) if model_file else []}


def main() -> None:
    folder, model_file = Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else None
    try:
        result = run(pickle.loads((folder / "job.pickle").read_bytes()), folder, model_file)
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
