"""torch models against the recordings of real agents. One process runs the file for all of these."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from places import AGENTS, RECORDED, shared_case

from rayvive import RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModuleRequest
from rayvive.loading import read_agent
from rayvive.spaces import Box, Discrete
from rayvive.tracing.sources import ModelFile
from rayvive.tracing.trace import run
from rayvive.training_script import run_script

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


PACKAGE = {
    "__init__.py": "SCALE = 2.0",
    "kit.py": "raise RuntimeError('this module is named like its package')",
    "script.py": "open(__file__ + '.ran', 'w')",
    "catalog.py": """
from ray.rllib.core.models.catalog import Catalog
class KitCatalog(Catalog):
    pass
""",
    "module.py": """
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy
from kit import SCALE
class KitModule(TorchRLModule):
    def setup(self):
        self.encoder = self.catalog.build_encoder(self.framework)
        assert self.encoder.framework == "torch"
    def get_initial_state(self):
        return convert_to_numpy(self.encoder.get_initial_state())
    def _forward(self, batch):
        return {"action_dist_inputs": SCALE * self.encoder(batch)["encoder_out"]}
""",
}


def test_a_class_that_the_checkpoint_names_is_found_in_the_model_files_package(tmp_path):
    (tmp_path / "kit").mkdir()
    for name, text in PACKAGE.items():
        (tmp_path / "kit" / name).write_text(text)
    weights = {"encoder.net.mlp.0.weight": np.eye(2, dtype="f"), "encoder.net.mlp.0.bias": np.zeros(2, "f")}
    names = "kit.module.KitModule", "kit.catalog.KitCatalog"
    request = ModuleRequest("p", (2, 40, 0), *names, Box((2,)), Discrete(2), {"fcnet_hiddens": [2]}, weights)
    obs = np.float32([[0.5, -1]])
    with ModelFile(tmp_path / "kit" / "module.py") as models:
        logits = run(models.capture_module(request).graph, {"obs": obs})["logits"]
        with pytest.raises(RayviveError, match="cannot tell which class"):
            models.capture_module(replace(request, catalog_class="kit.script.KitCatalog"))
    np.testing.assert_allclose(logits, 2 * np.tanh(obs), rtol=1e-5)
    assert not list(tmp_path.rglob("*.ran"))


def test_a_module_that_a_script_has_not_imported_yet_is_found_in_its_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kit").mkdir()
    for name, text in PACKAGE.items():
        (tmp_path / "kit" / name).write_text(text)
    (tmp_path / "train.py").write_text("import kit\nfrom ray import tune\ntune.run('PPO')")
    weights = {"encoder.net.mlp.0.weight": np.eye(2, dtype="f"), "encoder.net.mlp.0.bias": np.zeros(2, "f")}
    names = "kit.module.KitModule", "kit.catalog.KitCatalog"
    request = ModuleRequest("p", (2, 40, 0), *names, Box((2,)), Discrete(2), {"fcnet_hiddens": [2]}, weights)
    obs = np.float32([[0.5, -1]])
    with run_script("train.py", read_agent(RECORDED / "ray2_61_0_new_sac_box/agent").saved).models as models:
        logits = run(models.capture_module(request).graph, {"obs": obs})["logits"]
    np.testing.assert_allclose(logits, 2 * np.tanh(obs), rtol=1e-5)
    assert not list(tmp_path.rglob("*.ran"))
