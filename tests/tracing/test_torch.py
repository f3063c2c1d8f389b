"""torch models against the recordings of real agents. One process runs the file for all of these."""

from pathlib import Path

import pytest
from places import AGENTS, shared_case

from rayvive import RayviveError, RayviveWarning
from rayvive.tracing.sources import ModelFile

FILE = Path(__file__).with_name("models") / "torch_variants.py"
CASE = Path(__file__).with_name("recorded") / "ray085_ppo_custom_torch"

pytestmark = [
    pytest.mark.needs("onnxscript"),
    pytest.mark.xdist_group("capture-torch"),
    pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning"),
]


@pytest.fixture(scope="module")
def models():
    with ModelFile(FILE) as running:
        yield running


@pytest.fixture
def bench(bench_type, models):
    return bench_type(CASE, "default_policy", models)


def test_batch_norm_in_training_mode_matches_with_a_warning(bench):
    with pytest.warns(RayviveWarning, match="mixes the rows of a batch"):
        assert bench.difference(bench.policy()) is None


def test_a_gpu_byte_masks_sanity_checks_and_live_dropout_do_not_stop_a_trace(bench):
    with pytest.warns(RayviveWarning) as notes:
        assert bench.difference(bench.policy("OldHabits")) is None
    assert any("dropout was still on" in str(note.message) for note in notes)


def test_the_published_multigrid_agent_matches(bench_type, models):
    bench = bench_type(shared_case("wild/multigrid-ppo-251"), "blue_0", models)
    assert bench.difference(bench.policy()) is None


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Branches", "control flow cannot be traced.*rayvive stack"),
        ("CallsNumPy", "cannot be traced.*rayvive stack"),
        ("HiddenLayer", "not one of its submodules"),
    ],
)
def test_a_fault_is_given_with_its_line(bench, marked_line, name, words):
    with pytest.raises(RayviveError, match=words) as refusal:
        bench.policy(name)
    assert f"{FILE}, line {marked_line(FILE, name)}:" in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("LoopsOverTheBatch", "torch_variants.py.*loop over the batch"),
        ("OtherShape", r"torch_variants.py.*own\.0\._model\.1\.weight has shape \(3, 2, 3, 2\)"),
    ],
)
def test_a_class_that_would_act_differently_is_refused(bench, name, words):
    with pytest.raises(RayviveError, match=words):
        bench.policy(name)


@pytest.mark.needs("tensorflow")
def test_a_class_of_the_other_framework_is_refused(bench_type, models):
    with pytest.raises(RayviveError, match=r"is a torch model.*--model-class"):
        bench_type(AGENTS / "ray085_ppo_default", "default_policy", models).policy("Branches")
