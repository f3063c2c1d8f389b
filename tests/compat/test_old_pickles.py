"""Configs that a script unpickles itself, and saves again."""

import pickletools
import shutil

import numpy as np
import pytest
from cases import load_case
from compat.running import EXPECTED, OLD_STACK, rayvive_run
from places import AGENTS, RECORDED

import rayvive

SAVE_AGAIN = """
import importlib, sys
library = importlib.import_module(sys.argv[1])
with open(sys.argv[2], "rb") as file:
    config = library.load(file)
with open(sys.argv[3], "wb") as file:
    library.dump(config, file)
"""
PICKLES = [
    pytest.param(path, marks=[pytest.mark.needs("dill")] * ("dill" in path.name), id=path.stem)
    for path in sorted(EXPECTED.glob("functions-*.pkl"))
]


def run(tmp_path, source, *arguments):
    (tmp_path / "play.py").write_text(source)
    return rayvive_run(tmp_path / "play.py", *arguments)


def assert_opens_on_an_old_stack(path):
    """Python 3.7 reads up to protocol 4, and has none of these modules."""
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(path.read_bytes())) <= 4
    for name in (b"rayvive", b"gymnasium", b"numpy._core"):
        assert name not in path.read_bytes()


@pytest.mark.parametrize("pickled", PICKLES)
def test_functions_answer_as_they_did_also_when_saved_again(tmp_path, pickled):
    library, again = pickled.name.split("-")[1], tmp_path / "again.pkl"
    done = run(tmp_path, SAVE_AGAIN, {"ray": "ray.cloudpickle"}.get(library, library), pickled, again)
    assert done.returncode == 0, done.stderr
    assert_opens_on_an_old_stack(again)
    for path in (pickled, again):
        done = rayvive_run(OLD_STACK / "pickle_functions.py", library, "--check", path)
        assert done.stdout == "18 functions answer as they did\n", done.stderr


@pytest.mark.parametrize(
    "library", ["pickle", "ray.cloudpickle", pytest.param("dill", marks=pytest.mark.needs("dill"))]
)
def test_params_with_spaces_and_a_lambda_still_describe_their_agent(tmp_path, library):
    case = AGENTS / "ray085_ppo_multiagent"
    params = shutil.copytree(case / "agent", tmp_path / "agent") / "params.pkl"
    params.with_suffix(".json").unlink()
    assert run(tmp_path, SAVE_AGAIN, library, params, params).stderr == ""
    assert_opens_on_an_old_stack(params)
    agent = rayvive.load(params.parent)
    for policy_id, recording in load_case(case)[0].recordings.items():
        policy = agent.policy(policy_id)
        logits = policy.step(recording.obs(0), policy.initial_state()).logits
        np.testing.assert_allclose(logits, recording.arrays["logits"][0], atol=1e-4)


@pytest.mark.needs("dill")
def test_today_s_functions_still_make_the_round_trip(tmp_path):
    source = """
import cloudpickle, copy, dill, gym, ray.cloudpickle
offset = 2
class Own:
    def add(self, x): return x + offset
for library in (cloudpickle, dill, ray.cloudpickle):
    function, own = library.loads(library.dumps((lambda x: [x + n for n in (offset,)], Own())))
    assert (function(1), own.add(1)) == ([3], 3)
space = gym.spaces.Tuple([gym.spaces.Discrete(1000), gym.spaces.Box(0, 1, (2,))], seed=1)
twin = copy.deepcopy(space)
assert twin == space and twin.sample()[0] == space.sample()[0]
"""
    assert run(tmp_path, source).stderr == ""


def test_bytecode_that_cannot_be_followed_is_refused_only_when_called(tmp_path):
    source = """
from ray.cloudpickle.cloudpickle import _builtin_type, _make_skel_func
foreign = (0, 0, 0, 0, 1, 3, bytes([250, 0, 121, 0]), (), (), (), "f.py", "f", "f", 1, b"", b"", (), ())
function = _make_skel_func(_builtin_type("CodeType")(*foreign), -1)
print("made")
function()
"""
    done = run(tmp_path, source)
    assert (done.stdout, done.returncode) == ("made\n", 2)
    assert "line 6: <function f" in done.stderr and "rayvive stack DIR --release 0.8.5" in done.stderr


@pytest.mark.parametrize("release", ["0.8.5", "2.5.1"])
def test_a_trainer_s_config_is_saved_under_old_names(tmp_path, release):
    (tmp_path / "save.py").write_text("""
import pickle, sys
from ray.tune.registry import get_trainable_cls
PPO = get_trainable_cls("PPO")
for trainer in (PPO(env="CartPole-v0"), PPO.from_checkpoint(sys.argv[1])):
    print(b"rayvive" in pickle.dumps(trainer.config))
""")
    case = AGENTS / "ray085_ppo_default" if release == "0.8.5" else RECORDED / "ray2_5_1_torch_ppo_directory"
    done = rayvive_run("--release", release, tmp_path / "save.py", case / "agent")
    assert done.stdout.split() == ["False", "False"], done.stderr
