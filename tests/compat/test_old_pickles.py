"""Functions in a config that the script unpickles itself."""

import pytest
from compat.running import EXPECTED, rayvive_run

CALLS = """
import pickle, sys
saved = pickle.load(open(sys.argv[1], "rb"))
assert [[function(agent) for agent in saved["agents"]] for function in saved["simple"]] == saved["answers"]
print("all equal")
saved["looping"]("red_0")
"""
CALLS_DILL = """
import dill, sys
assert dill.loads(dill.dumps(lambda x: x + 1))(1) == 2
config = dill.load(open(sys.argv[1], "rb"))
print(config["gamma"])
config["schedule"](3)
"""


def run(tmp_path, source, pickled):
    (tmp_path / "play.py").write_text(source)
    return rayvive_run(tmp_path / "play.py", pickled)


@pytest.mark.parametrize("pickled", sorted(EXPECTED.glob("functions-py*.pkl")), ids=lambda path: path.stem)
def test_simple_functions_answer_as_they_did_and_others_are_refused(tmp_path, pickled):
    done = run(tmp_path, CALLS, pickled)
    assert (done.stdout, done.returncode) == ("all equal\n", 2), done.stderr
    assert "line 6: looping was pickled as the bytecode of an old Python" in done.stderr


@pytest.mark.needs("dill")
def test_dill_loads_around_old_bytecode_and_still_round_trips(tmp_path):
    done = run(tmp_path, CALLS_DILL, EXPECTED / "written_by_dill_on_python37.pkl")
    assert (done.stdout, done.returncode) == ("0.99\n", 2), done.stderr
    assert "line 6: schedule was pickled as the bytecode of an old Python" in done.stderr
