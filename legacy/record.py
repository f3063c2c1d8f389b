"""Records an agent on the old stack. `rayvive record` runs it as: python record.py WORK_FOLDER [CODE_FOLDER]

The folder holds `job.pickle` and the agent's files. It gains `expected/` and `result.json`.
The job's paths are relative: the model's to CODE_FOLDER, and the others to WORK_FOLDER.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, Dict, Optional

from rayvive_recorder.failures import Refusal, describe
from rayvive_recorder.release import import_rllib


def run(job: Dict[str, Any], folder: Path, code: Optional[Path]) -> Dict[str, Any]:
    import_rllib(job["earliest_release"], job["latest_release"])

    from rayvive_recorder.recording import record
    from rayvive_recorder.user_models import imported_files

    job.update(checkpoint=str(folder / job["checkpoint"]), files=[folder / file for file in job["files"]])
    roots = [Path(os.path.normpath(str(code / root))) for root in job["import_roots"]]
    job.update(model_file=job["model_file"] and str(code / job["model_file"]), import_roots=roots)
    details = record(job, folder, folder, code)
    return {
        "details": details,
        "imported": [os.path.relpath(str(file), str(code)) for file in imported_files(roots)],
    }


def writable(code: Path) -> Path:
    """An image's mount is read-only, and a script makes its logs beside itself. The files become links."""
    if not os.statvfs(str(code)).f_flag & os.ST_RDONLY:
        return code
    mirror = Path(tempfile.mkdtemp(), code.name)
    shutil.copytree(str(code), str(mirror), True, shutil.ignore_patterns(".git"), os.symlink)
    return mirror


def main() -> None:
    folder, code = Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else None
    try:
        job = pickle.loads((folder / "job.pickle").read_bytes())
        code = writable(code) if job.get("script") else code
        result = run(job, folder, code)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        refusal = error if isinstance(error, Refusal) else describe(error, code)
        result = {"failure": str(refusal), "kind": refusal.kind}
    (folder / "result.json").write_text(json.dumps(result))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # some trainers leave threads that never end


if __name__ == "__main__":
    main()
