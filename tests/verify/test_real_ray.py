"""`verify --stack auto` on the published Ray releases. The first run downloads each stack."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from places import AGENTS, RECORDED

import rayvive.checkpoint
import rayvive.spaces
from rayvive.cli.main import cli

pytestmark = pytest.mark.system


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def hints_of(case):
    """What an agent's owner would know: its release, its spaces and its model file."""
    details = json.loads((case / "case.json").read_text())
    flags = [f"--release={details['ray']}", f"--algorithm={details['algorithm']}"]
    for policy_id, policy in details["policies"].items():
        for name in ("observation_space", "action_space"):
            flags.append(f"--{name.replace('_', '-')}={policy_id}={rayvive.spaces.from_json(policy[name])}")
    flags += [f"--config={json.dumps(details['config_hint'])}"] if "config_hint" in details else []
    return details["ray"], flags + [f"--model-file={file}" for file in case.glob("models.py")]


@pytest.mark.parametrize(
    "name",
    [
        "ray085_ppo_custom_conv_lstm",
        "ray1_13_0_dqn_rainbow",
        "ray1_13_0_ars_linear",
        "ray2_5_1_torch_ppo_directory",
        pytest.param("ray076_ppo_lstm", id="more-ray076_ppo_lstm"),
        pytest.param("ray061_ppo", id="more-ray061_ppo"),
        pytest.param("ray076_es", id="more-ray076_es"),
        pytest.param("ray1_1_0_ppo_lstm", id="more-ray1_1_0_ppo_lstm"),
        pytest.param("ray2_0_0_torch_ppo_attention", id="more-ray2_0_0_torch_ppo_attention"),
    ],
)
def test_an_agent_matches_its_real_ray(name, tmp_path):
    release, hints = hints_of(RECORDED / name)
    output = run("verify", RECORDED / name / "agent", "--stack=auto", "-o", tmp_path / "case", *hints)
    assert f"against Ray {release}" in output and "no step differs" in output
    assert "1 of 1 cases pass" in run("smoke", tmp_path / "case")


def test_a_model_inside_its_author_s_project_needs_only_what_it_uses(tmp_path):
    case, project = RECORDED / "ray085_ppo_custom_conv_lstm", tmp_path / "project" / "models"
    project.mkdir(parents=True)
    (project / "__init__.py").write_text("from ray.rllib.agents import no_such_trainer")
    (project / "networks.py").write_bytes((case / "models.py").read_bytes())
    (project / "plots.py").write_text("raise OSError('no display')")
    (project / "mine.py").write_text(
        "import absent_logger, ray.rllib.absent\nfrom models import plots\nfrom json import absent, loads\n"
        "try:\n    from absent import Base\nexcept ImportError:\n    Base = None\n"
        "assert Base is None and loads('1') == 1\nfrom models.networks import KitchenLSTM"
    )
    hints = [*hints_of(case)[1][:-1], f"--model-file={project / 'mine.py'}"]
    run("verify", case / "agent", "--stack=auto", "-o", tmp_path / "case", *hints)
    shutil.rmtree(project)
    run("smoke", tmp_path / "case")


def test_a_misread_config_makes_verify_fail(monkeypatch):
    """rayvive's reading is spoilt, so this passes only if the old Ray reads the files itself."""
    verify = ("verify", AGENTS / "ray085_ppo_default" / "agent", "--stack=auto")
    assert "on CartPole-v0" in run(*verify)
    read_checkpoint = rayvive.checkpoint.read_checkpoint

    def misread(*arguments):
        saved = read_checkpoint(*arguments)
        for policy in saved.policies.values():
            policy.config["model"] = {**policy.config.get("model", {}), "fcnet_activation": "relu"}
        return saved

    monkeypatch.setattr(rayvive.checkpoint, "read_checkpoint", misread)
    assert "first difference at step 0: logits" in run(*verify, status=1)


def test_more_an_lstm_of_tensorflow_1_is_compared_on_tensorflow_1(tmp_path):
    case = RECORDED / "ray087_ppo_lstm_tensorflow1"
    output = run("verify", case / "agent", "--stack=auto", "-o", tmp_path / "case", *hints_of(case)[1])
    assert "same  default_policy" in output and "told it: tensorflow_version=1" in output
    assert json.loads((tmp_path / "case/case.json").read_text())["framework_version"].startswith("1.15")


def test_more_a_config_class_of_the_author_s_keeps_the_filter(tmp_path):
    agent = shutil.copytree(RECORDED / "ray2_34_0_new_ppo_history/agent", tmp_path / "agent")
    constructor = agent / "checkpoint_000001/class_and_ctor_args.pkl"
    constructor.write_bytes(constructor.read_bytes().replace(b"PPOConfig", b"OwnConfig"))
    assert "told it: the connectors' order and settings" in run("verify", agent, "--stack=auto")


def test_more_several_policies_with_a_seed():
    case = RECORDED / "ray080_networks"
    flags = [flag for flag in hints_of(case)[1] if not flag.startswith("--config")]
    assert "no step differs" in run("verify", case / "agent", "--stack=auto", '--config={"seed": 1}', *flags)


def test_a_policy_s_folder_alone_gets_a_stack_that_opens_it(tmp_path):
    folder = next((RECORDED / "ray2_5_1_torch_ppo_directory").rglob("default_policy"))
    alone = shutil.copytree(folder, tmp_path / "alone", ignore=shutil.ignore_patterns("*.json"))
    assert "against Ray 2.5.1" in run("verify", alone, "--stack=auto")


def test_more_a_value_function_may_return_a_column(tmp_path):
    case = RECORDED / "ray1_13_0_ppo_custom_torch"
    column = (
        "flat = MaskedBuiltIns.value_function\nMaskedBuiltIns.value_function = lambda m: flat(m)[:, None]"
    )
    (tmp_path / "models.py").write_text((case / "models.py").read_text() + column)
    hints = [*hints_of(case)[1][:-1], f"--model-file={tmp_path / 'models.py'}"]
    assert "no step differs" in run("verify", case / "agent", "--stack=auto", *hints)


@pytest.mark.parametrize("kind", ["plain", "ordered"])
def test_the_old_ray_is_given_the_kind_of_dicts_that_was_named(kind):
    space, config = "OrderedDict(speed: Box(2), position: Box(2))", json.dumps({"observation_dicts": kind})
    flags = ["--stack=auto", f"--observation-space={space}", f"--config={config}"]
    output = run("verify", AGENTS / "ray085_ppo_default/agent", *flags)
    assert f'told it: observation_dicts="{kind}", the action space, the observation space.' in output


TRAINING = """
import gym, ray
from ray import tune
from ray.rllib.agents.ppo import PPOTrainer
class Env(gym.Env):
    observation_space, action_space = {spaces}
    def __init__(self, config): pass
{before}
ray.init()
{start}
"""


def with_script(tmp_path, monkeypatch, case, source):
    """The arguments of `verify` for a checkpoint that has nothing but its training script."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(case / "agent", "results", ignore=shutil.ignore_patterns("params.*"))
    (tmp_path / "train.py").write_text(source)
    return "verify", "results", "--stack=auto", "--script=train.py"


@pytest.mark.parametrize("start", ["tune.run('PPO', config=dict(C, env=Env))", "PPOTrainer(C, Env).train()"])
def test_the_old_ray_reads_a_training_script_for_itself(tmp_path, monkeypatch, start):
    spaces = "gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)"
    settings = "import sys\nC = dict(model=dict(fcnet_activation='relu' if {} else 'tanh'))"
    source = TRAINING.format(spaces=spaces, before=settings, start=start)
    verify = with_script(tmp_path, monkeypatch, AGENTS / "ray085_ppo_default", source.format(False))
    assert "ok    default_policy" in run(*verify)
    (tmp_path / "train.py").write_text(source.format("'rayvive' in sys.modules"))
    assert "first difference at step 0: logits" in run(*verify, status=1)


def test_the_old_ray_reads_an_experiment_file_for_itself(tmp_path, monkeypatch):
    verify = with_script(tmp_path, monkeypatch, AGENTS / "ray085_ppo_default", "")[:-1]
    (tmp_path / "runs.yaml").write_text("first: {run: PPO, env: CartPole-v0, config: {lr: 0.1}}")
    assert "ok    default_policy" in run(*verify, "--script=rllib train -f runs.yaml")


@pytest.mark.parametrize("before", ["", "import onnx\nassert isinstance(onnx.__version__, str)"])
def test_a_script_gives_the_old_ray_its_model_even_if_it_fails_there(tmp_path, monkeypatch, before):
    case = RECORDED / "ray085_torch_custom_lstm"
    model = json.loads(next((case / "agent").rglob("params.json")).read_text())["model"]
    source = TRAINING.format(
        spaces="gym.spaces.Box(-9, 9, (6,)), gym.spaces.Discrete(4)",
        before=f"{before}\nimport runpy\nrunpy.run_path('networks.py')",
        start=f"tune.run('PPO', config=dict(env=Env, use_pytorch=True, model={model}))",
    )
    verify = with_script(tmp_path, monkeypatch, case, source)
    shutil.copy(case / "models.py", "networks.py")
    assert f"{'same' if before else 'ok  '}  default_policy" in run(*verify, "-o", "case")
    (tmp_path / "networks.py").unlink()
    run("smoke", "case")


def test_the_old_ray_reads_a_notebook_for_itself(tmp_path, monkeypatch):
    verify = with_script(tmp_path, monkeypatch, AGENTS / "ray085_ppo_default", "")[:-1]
    cells = ["%matplotlib inline\nimport absent", "from ray import tune\ntune.run('PPO', config=C)"]
    cells.insert(1, "!echo é\nC = {'env': 'CartPole-v0'}")
    notebook = {"cells": [{"cell_type": "code", "source": [text]} for text in cells]}
    (tmp_path / "train.ipynb").write_text(json.dumps(notebook))
    assert "told it: the observation space." in run(*verify, "--script=train.ipynb")  # but not the config


def test_a_script_s_game_that_lacks_a_package_there_is_not_played(tmp_path, monkeypatch):
    """With a stand-in for `onnx`, which only rayvive's side has, it would return no numbers."""
    game = """
import onnx
Env.__init__, Env.reset, Env.step = lambda env: None, lambda env: onnx.reset(), lambda env, a: onnx.step(a)
gym.envs.register("Own-v0", entry_point="__main__:Env")
"""
    spaces, start = "gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)", "PPOTrainer(env='Own-v0').train()"
    source = TRAINING.format(spaces=spaces, before=game, start=start)
    assert "on seeded random values" in run(
        *with_script(tmp_path, monkeypatch, AGENTS / "ray085_ppo_default", source)
    )


def test_random_integers_without_bounds_can_index_an_embedding(tmp_path):
    space = "--observation-space=Box(-32768,32767,(4,),int16)"
    run("record", AGENTS / "ray085_ppo_default/agent", "--stack=auto", space, "-o", tmp_path / "case")
    assert set(np.load(tmp_path / "case/expected/default_policy.npz")["obs"].flat) == {0, 1, 2}


def test_more_ray_2_finds_its_connectors_beside_what_a_script_registers(tmp_path, monkeypatch):
    case = RECORDED / "ray2_2_0_torch_connectors"
    source = """
import onnx, ray
from ray import tune
tune.register_env("own", lambda config: onnx.Env())
tune.run("PPO", config={"framework": "torch"})
"""
    assert "no step differs" in run(*with_script(tmp_path, monkeypatch, case, source), "--release=2.2.0")


def test_more_the_old_ray_imports_a_module_that_the_script_has_not(tmp_path, monkeypatch):
    case = RECORDED / "ray2_37_0_new_ppo_custom_modules"
    verify = with_script(tmp_path, monkeypatch, case, "import kit, ray.tune\nray.tune.run('PPO')")
    for file in tmp_path.rglob("class_and_ctor_args.pkl"):
        file.write_bytes(file.read_bytes().replace(b"\x06models", b"\x06kit.rl"))
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/__init__.py").touch()
    shutil.copy(case / "models.py", "kit/rl.py")
    assert "no step differs" in run(*verify, "--release=2.37.0", "-o", "case")
    shutil.rmtree("kit")
    assert "1 of 1 cases pass" in run("smoke", "case")
