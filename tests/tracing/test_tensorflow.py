"""Keras models against the recordings of real agents. One process runs the file for all of these."""

import warnings
from pathlib import Path

import pytest
from places import AGENTS, RECORDED, shared_case

from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.checkpoint import Hints, read_checkpoint
from rayvive.graph.onnx_io import to_onnx
from rayvive.loading import build_agent
from rayvive.real_ray.verify import read_case, replay
from rayvive.tracing.sources import ModelFile

FILE = Path(__file__).with_name("models") / "keras_variants.py"

pytestmark = [pytest.mark.needs("tensorflow"), pytest.mark.xdist_group("capture-tensorflow")]


@pytest.fixture(scope="module")
def models():
    with ModelFile(FILE) as running:
        yield running


@pytest.fixture
def bench(bench_type, models):
    return bench_type(AGENTS / "ray085_ppo_default", "default_policy", models)


@pytest.mark.parametrize("name", ["Faithful", "Mapped", "Scanned", "SharesLayers"])
def test_a_class_that_computes_the_same_matches_the_recording(bench, name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RayviveWarning)
        policy = bench.policy(name)
    assert policy.spec.origin.network == f"custom model {name}"
    assert bench.difference(policy) is None


def test_statistics_that_were_never_saved_start_anew_with_a_warning(bench):
    with pytest.warns(RayviveWarning, match="never saved"):
        assert bench.difference(bench.policy("UnsavedStatistics")) is None


def test_the_published_economist_matches_through_a_sibling_module(bench_type, models):
    bench = bench_type(shared_case("wild/economist-lstm-084"), "a", models)
    options = {"input_emb_vocab": 100, "idx_emb_dim": 4, "num_conv": 2, "num_fc": 2, "fc_dim": 128}
    policy = bench.policy("keras_conv_lstm", {"custom_options": {**options, "lstm_cell_size": 128}})
    assert len(policy.initial_state()) == 4
    assert bench.difference(policy) is None


@pytest.mark.parametrize("framework", [None, "tf", "tfe", "tf2"])
@pytest.mark.parametrize("eager_tracing", [False, True])
@pytest.mark.parametrize("eager", [False, True])
def test_eager_settings_all_lead_to_one_graph(bench, eager, eager_tracing, framework):
    settings = {"eager": eager, "eager_tracing": eager_tracing} | (
        {"framework": framework} if framework else {}
    )
    assert to_onnx(bench.policy("Faithful", **settings).spec.graph) == to_onnx(
        bench.policy("Faithful").spec.graph
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("UsesContrib", r"tf\.contrib.*rayvive stack"),
        ("ImportsContrib", r"tf\.contrib.*rayvive stack"),
        ("BranchesInPython", "control flow cannot be traced.*rayvive stack"),
        ("Loops", "control flow that cannot be traced.*rayvive stack"),
        ("CallsNumPy", "calls Python code.*rayvive stack"),
        ("Noisy", "random numbers.*rayvive stack"),
        ("NeedsAnOption", "KeyError: 'width'.*--config"),
    ],
)
def test_a_fault_is_given_with_its_line_and_the_way_forward(bench, marked_line, name, words):
    with pytest.raises(RayviveError, match=words) as refusal:
        bench.policy(name)
    assert f"{FILE}, line {marked_line(FILE, name)}:" in str(refusal.value)
    assert refusal.value.exit_status == 2


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("TooNarrow", r"keras_variants.py.*fc_1/kernel has shape \(4, 256\).*\(4, 8\).*--config"),
        ("UnsavedWeights", "keras_variants.py.*no weight for its variable unsaved/"),
        ("TooShallow", "fc_2/"),
        ("RandomConstant", "keras_variants.py.*untraced build disagree"),
        ("StacksFrames", r"keras_variants.py.*'frames' asks for other steps \(-3:0\)"),
        ("Attends", r"no stub for ray\.rllib\.models\.tf\.attention_net"),
    ],
)
def test_a_class_that_would_act_differently_is_refused(bench, name, words):
    with pytest.raises(RayviveError, match=words):
        bench.policy(name)


def test_a_models_fault_is_not_blamed_on_its_action_distribution(bench):
    with pytest.raises(RayviveError, match=r"TooNarrow cannot be traced .* has shape"):
        bench.policy("TooNarrow", {"custom_action_dist": "Choice"})


def test_several_candidates_are_listed_and_none_is_picked(bench):
    with pytest.raises(MissingInformation, match=r"'unregistered'.*Faithful, Mapped.*--model-class"):
        bench.policy("unregistered")


def test_an_lstm_on_or_in_a_custom_model_matches_with_unnamed_weights(bench_type):
    case = RECORDED / "ray2_0_0_ppo_tf2_lstm"
    with ModelFile(FILE.with_name("keras_under_lstm.py")) as models:
        bench = bench_type(case, "default_policy", models)
        assert bench.difference(bench.policy("Encoder")) is None
        assert bench.difference(bench.policy("HoldsAnLSTM", {"use_lstm": False})) is None


OLD_CODE = """
def unused():
    return tf.placeholder(tf.float32)

class Old(LSTM):
    def forward_rnn(self, inputs, state, seq_lens):
        return super().forward_rnn(tf.to_float(inputs), state, seq_lens)
"""


def test_the_gates_of_keras_layers_are_asked_for_unless_the_weights_or_the_code_tell(tmp_path, bench_type):
    case = RECORDED / "ray087_ppo_custom_tensorflow1"
    (tmp_path / "models.py").write_text((case / "models.py").read_text() + OLD_CODE)
    with ModelFile(tmp_path / "models.py") as models:
        bench = bench_type(case, "lstm", models)
        assert bench.difference(bench.policy("Old")) is None
        agent = build_agent(read_checkpoint(case / "agent", Hints()), models)
    assert replay(agent.policy("gru"), read_case(case).recordings["gru"]).matches
    for policy_id in ("lstm", "cell", "gru_without_bias"):
        with pytest.raises(MissingInformation, match="hard-sigmoid gates") as question:
            agent.policy(policy_id)
        assert question.value.needs == ("config.tensorflow_version",)
