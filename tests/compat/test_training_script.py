"""The `script` hint: a bare checkpoint and its training script give the recorded agent, or a question."""

import json
import pickle

import numpy as np
import pytest
from compat.running import printed_json, python
from compat.training_scripts import HEAD, PLAIN, TUNE, assert_matches, bare, setup_of, write
from places import AGENTS, RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError

TWO_POLICIES = AGENTS / "ray085_ppo_multiagent"
ACTIVATIONS = "'model': {'fcnet_activation': tune.grid_search(['relu', 'tanh'])}"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        "trainer = ppo.PPOTrainer(ppo.DEFAULT_CONFIG.copy(), 'CartPole-v0')\nwhile True: trainer.train()",
        "import absent_logger\nfrom ray.tune.schedulers import PB2\n"
        "tune.run(ppo.PPOTrainer, config={'env': 'CartPole-v0'}, scheduler=PB2(time_attr='t'))",
        "tune.run_experiments({'first': {'run': 'PPO', 'env': 'CartPole-v0'}})",
        "tune.Tuner('PPO', param_space=ppo.PPOConfig().environment('CartPole-v0')).fit()",
        "def train(config, reporter):\n    ppo.PPOTrainer(config).train()\n"
        "tune.run(train, config={'env': 'CartPole-v0', 'lr': tune.grid_search([1, 2])})",
        "for seed in (1, 2):\n    " + TUNE.format("'seed': seed, 'lr': tune.loguniform(1e-5, 1e-3)"),
        TUNE.format("'model': {'fcnet_hiddens': tune.grid_search([[64], [256, 256]])}"),
        "config = {'env': 'CartPole-v0', 'num_workers': int(ray.cluster_resources()['CPU']) - 1}\n"
        "needs = ppo.PPOTrainer.default_resource_request(config).to_json()\n"
        "tune.run(lambda config: ppo.PPOTrainer(config), config=config, resources_per_trial=needs)",
        "first, second = dqn.DQNTrainer(env='CartPole-v0'), ppo.PPOTrainer(env='CartPole-v0')\nfirst.train()",
        "@ray.remote(num_gpus=1)\ndef train(env):\n    ppo.PPOTrainer(env=env).train()\n"
        "ray.get([train.options(num_cpus=2).remote('CartPole-v0') for seed in (1, 2)])",
        "@ray.remote\nclass Learner:\n    def __init__(self): self.own = ppo.PPOTrainer(env='CartPole-v0')\n"
        "    def ready(self): pass\n    def learn(self): self.own.train()\n"
        "actor = Learner.remote()\n[_], [] = ray.wait([actor.ready.remote()])\nactor.learn.remote()",
        "import wandb\nfrom absent import Other\nfrom ray.rllib.models import ModelCatalog\n"
        "def main():\n    wandb.init(project='x')\n    tune.register_env('other', Other)\n"
        "    ModelCatalog.register_custom_model('other', Other)\n    " + TUNE.format("") + "\nmain()",
        "from ray.rllib.agents.sac.sac_tf_model import SACTFModel\n"
        "from ray.rllib.models.modelv2 import ModelV2\nclass Mine(SACTFModel): pass\n"
        "assert issubclass(Mine, ModelV2) and issubclass(Mine, SACTFModel)\n" + TUNE.format(""),
        "if ray:\n    " + TUNE.format("") + "\nelse:\n    " + TUNE.format("'model': {'dim': 1}"),
        "agent = ppo.PPOTrainer(env='CartPole-v0')\nagent.train()\nagent.train()\n"
        "agent = ppo.PPOTrainer(env='CartPole-v0')\nagent.restore('last')",
    ],
    ids=[
        "trainer",
        "tune",
        "experiments",
        "tuner",
        "function",
        "seeds",
        "grid of sizes",
        "resources",
        "two trainers",
        "task",
        "actor",
        "missing packages",
        "subclass of a placeholder",
        "branches",
        "trains and then plays",
    ],
)
def test_each_way_to_train_gives_the_recorded_agent(source):
    assert_matches(rayvive.load(bare(), script=write(source)))


def test_arguments_reach_a_script_and_a_module():
    write("import sys\n" + TUNE.format("'lr': float(sys.argv[1]), 'env_config': {'name': sys.argv[2]}"))
    for command in ("python train.py 0.5 '$HOME; x'", "-m train 0.5 '$HOME; x'"):
        config = setup_of(command, bare() if command.startswith("python") else "results/trial").config
        assert (config["lr"], config["env_config"]) == (0.5, {"name": "$HOME; x"})


def test_a_grid_is_asked_about_unless_a_config_settles_it():
    script, path = write(TUNE.format(ACTIVATIONS)), bare()
    with pytest.raises(MissingInformation, match=r"line 5: .* differ in model\.fcnet_activation"):
        rayvive.load(path, script=script)
    assert_matches(rayvive.load(path, script=script, config={"model": {"fcnet_activation": "tanh"}}))
    assert_matches(rayvive.load(PLAIN / "agent", script=script))


def test_a_training_setting_that_is_searched_over_is_left_open():
    setup = setup_of(write(TUNE.format("'lr': tune.grid_search([1, 2]), 'gamma': 0.5")), bare())
    assert setup.undecided == ("lr",) and setup.config == {"env": "CartPole-v0", "gamma": 0.5}


FIRST = TUNE.format("'model': {'fcnet_activation': 'relu'}")


@pytest.mark.parametrize(
    "command",
    [
        "rllib train -f runs.yaml --ray-num-cpus 4",
        "-m ray.rllib.train --run PPO --env CartPole-v0 --config '{\"gamma\": 0.5}'",
        "train.py -f runs.yaml --local-dir here",
    ],
)
def test_rllib_train_gives_the_recorded_agent(command):
    write("first: {run: PPO, env: CartPole-v0, config: {gamma: 0.5, lr: {grid_search: [1, 2]}}}", "runs.yaml")
    write("""
        from ray.rllib.train import create_parser, run
        parser = create_parser()
        parser.add_argument("--local-dir")
        run(parser.parse_args(), parser)
    """)
    agent = rayvive.load(bare(), script=command)
    assert_matches(agent)
    assert agent.config["gamma"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-f absent.yaml", "absent.yaml: cannot be read"),
        ("-f list.yaml", "no experiment file"),
        ("", "needs -f"),
    ],
)
def test_rllib_train_without_an_experiment(arguments, cause):
    write("[1]", "list.yaml")
    with pytest.raises(RayviveError, match=cause):
        setup_of(f"rllib train {arguments}")


def test_the_project_s_packages_need_no_installing(tmp_path):
    for name in (".git", "bin", "src/games", "settings", "copy/src/games"):
        (tmp_path / name).mkdir(parents=True)
    write("GAMMA = 0.5", "settings/ppo.py")
    write("NAME = 'CartPole-v0'", "src/games/__init__.py")
    source = (
        "import games, settings.ppo\ntune.run('PPO', config=dict(env=games.NAME, gamma=settings.ppo.GAMMA))"
    )
    script = write(HEAD + source, "bin/start.py")
    path = bare()
    assert setup_of(script, path).config == {"env": "CartPole-v0", "gamma": 0.5}
    write("NAME = 'Acrobot-v1'", "copy/src/games/__init__.py")
    with pytest.raises(RayviveError, match="No module named 'games'"):
        setup_of(script, path)


def test_a_registration_that_lacks_its_package_fails_where_it_is_used():
    script = write("import absent\ntune.register_env('CartPole-v0', absent.Env)\n" + TUNE.format(""))
    assert "No module named 'absent'" in setup_of(script).environment_failure


def test_a_script_stands_in_for_a_damaged_config():
    path = bare()
    write("", "results/trial/params.json")
    with pytest.warns(rayvive.RayviveWarning, match="params.json: it is empty"):
        assert_matches(rayvive.load(path, script=write(TUNE.format(""))))


def test_a_script_must_agree_with_the_author_s_config_file():
    path = bare()
    write("num_workers: 0\nmodel: {fcnet_activation: tanh}", "results/trial/config.yaml")
    with pytest.raises(MissingInformation, match="fcnet_activation is 'relu', but was 'tanh'"):
        rayvive.load(path, script=write(FIRST))


def test_the_only_policy_of_ray_0_6_gets_the_environment_s_spaces():
    case = RECORDED / "ray061_ppo"
    policy = json.loads((case / "case.json").read_text())["policies"]["default"]
    spaces = {name: rayvive.spaces.from_json(policy[name]) for name in ("observation_space", "action_space")}
    script = write(f"""
        from rayvive.spaces import to_gymnasium
        from rayvive.spaces.formats import parse_space
        class Env(gym.Env):
            def __init__(self, config):
                self.observation_space = to_gymnasium(parse_space({str(spaces["observation_space"])!r}))
                self.action_space = to_gymnasium(parse_space({str(spaces["action_space"])!r}))
        tune.run("PPO", config=dict(env=Env))
    """)
    setup = setup_of(script, case / "agent")
    assert (setup.observation_spaces, setup.action_spaces) == tuple({"default": s} for s in spaces.values())


def test_a_script_that_contradicts_the_saved_config_is_asked_about():
    with pytest.raises(MissingInformation, match="fcnet_activation"):
        rayvive.load(PLAIN / "agent", script=write(TUNE.format("'model': {'fcnet_activation': 'relu'}")))


def test_the_rest_is_used_when_the_environment_cannot_be_made():
    write("import absent_simulator\nclass Env(absent_simulator.Env): pass", "world.py")
    script = write("""
        from world import Env
        tune.register_env("world", lambda config: Env())
        tune.run("PPO", config={"env": "world"})
    """)
    with pytest.warns(rayvive.RayviveWarning, match="environment cannot be made.*absent_simulator"):
        agent = rayvive.load(bare(), script=script, observation_space="Box(4)", action_space="Discrete(2)")
    assert_matches(agent)


@pytest.mark.parametrize(("kind", "first"), [("OrderedDict", "speed"), ("dict", "position")])
def test_the_environment_shows_in_which_order_a_dict_was_read(kind, first):
    script = write(f"""
        from collections import OrderedDict
        class Env(gym.Env):
            def __init__(self, config):
                pair = gym.spaces.Box(-9, 9, (2,))
                self.observation_space = gym.spaces.Dict(OrderedDict(speed=pair, position=pair))
                self.action_space = gym.spaces.Discrete(2)
            def reset(self):
                return {kind}(speed=[0, 0], position=[0, 0])
        tune.run("PPO", config=dict(env=Env))
    """)
    recorded = np.load(PLAIN / "expected/default_policy.npz")
    obs = dict.fromkeys(["speed", "position"], recorded["obs"][0, 2:]) | {first: recorded["obs"][0, :2]}
    logits = rayvive.load(bare(), script=script).policy().step(obs).logits
    np.testing.assert_allclose(logits, recorded["logits"][0], atol=1e-4)


TAG = """
import numpy as np, wandb
from ray.rllib.agents.callbacks import DefaultCallbacks
from ray.rllib.env.multi_agent_env import MultiAgentEnv

class Tag(MultiAgentEnv):
    def __init__(self, config):
        self.size = config["size"]
        wandb.log({"size": self.size})
    def reset(self):
        return {"hunter_0": np.zeros(8), "prey_0": np.zeros(8)}
    def step(self, actions):
        return self.reset(), {}, {"__all__": True}, {}

class Counting(DefaultCallbacks):
    name = "counting"

tune.register_env("tag", lambda config: Tag(config))
policies = dict.fromkeys(["hunter", "prey"], (None, gym.spaces.Box(-1, 1, (8,)), gym.spaces.Discrete(5), {}))
multiagent = {"policies": policies, "policy_mapping_fn": lambda agent: agent.split("_")[0]}
config = {"env": "tag", "env_config": {"size": 3}, "multiagent": multiagent, "callbacks": Counting}
tune.run("PPO", config=config)
"""
USING = """
import json, pickle
from rayvive.compat import script_object
setup = pickle.load(open("setup.pkl", "rb"))
keys = ("env_creator", "env_config", "policy_mapping_fn", "callbacks")
creator, settings, mapping, callbacks = (script_object(setup, key) for key in keys)
print(json.dumps([creator(settings).size, mapping("prey_7"), callbacks().name]))
"""


def test_the_environment_mapping_and_callbacks_work_in_another_process():
    path = bare(TWO_POLICIES)
    with open("results/trial/params.json", "w") as file:
        json.dump({"env": "tag", "env_config": {"size": 9}}, file)
    setup = setup_of(write(TAG), path)
    assert setup.policy_of_agent == {"hunter_0": "hunter", "prey_0": "prey"}
    with open("setup.pkl", "wb") as file:
        pickle.dump(setup, file)
    assert printed_json(python("-c", USING)) == [9, "prey", "counting"]


@pytest.mark.needs("onnxscript")
def test_a_model_is_traced_as_the_script_registered_it():
    case = RECORDED / "ray085_torch_custom_lstm"
    saved = json.loads(next((case / "agent").rglob("params.json")).read_text())
    config = {"use_pytorch": True, "model": saved["model"]}
    training = f"""
spaces = {{"observation_space": gym.spaces.Box(-9, 9, (6,)), "action_space": gym.spaces.Discrete(4)}}
tune.run("PPO", config=dict({config}, env=RandomEnv, env_config=spaces))
"""
    imports = "from ray.rllib.examples.env.random_env import RandomEnv\n"
    script = write(imports + (case / "models.py").read_text() + training)
    assert_matches(rayvive.load(bare(case), script=script), case)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f():\n    raise KeyError('own')\nf()", r"train\.py, line 6: it raises KeyError: 'own'"),
        (
            "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('level')\n"
            "parser.parse_args()",
            r"line 8: it exits with 2 .*required: level",
        ),
        ("input()", "line 5: it raises EOFError"),
        ("import absent\nprint(absent.x)", r"line 6: .*line 5: ModuleNotFoundError"),
        ("def (", "line 5: syntax error"),
        ("ray.init()", "ended without making a trainer"),
        ("import os\nos._exit(9)", "died with status 9"),
        ("tune.run('QMIX')", "line 5: rayvive has no trainer 'QMIX'"),
        (TUNE.format("'model': {'dim': tune.randint(1, 9)}"), r"line 5: it searches over model\.dim"),
    ],
)
def test_a_script_that_fails_is_reported_with_its_line(source, cause):
    with pytest.raises(RayviveError, match=cause):
        setup_of(write(source), bare())


def test_a_script_that_hangs(monkeypatch):
    monkeypatch.setenv("RAYVIVE_SCRIPT_SECONDS", "1")
    with pytest.raises(RayviveError, match=r"line 6: it is still running after 1 s"):
        setup_of(write("import time\ntime.sleep(60)"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("absent.py", "absent.py: cannot be read"),
        ("-m absent", "no module"),
        ("", "names no file"),
        ("a '", "quot"),
    ],
)
def test_what_is_no_script(command, cause):
    with pytest.raises(RayviveError, match=cause):
        setup_of(command)


def test_a_script_that_clears_its_results_leaves_them():
    script = write("import shutil\nshutil.rmtree('results', ignore_errors=True)\n" + TUNE.format(""))
    assert_matches(rayvive.load(path := bare(), script=script))
    assert_matches(rayvive.load(path, script=script))


@pytest.mark.parametrize(
    "statement",
    ["os.system('rm -r res*')", "os.rename('results', 'old')", "open(FILE, 'w')", "os.remove(FILE)"],
)
def test_a_script_cannot_change_the_checkpoint(statement, tmp_path):
    path, file = bare(), "results/trial/checkpoint_1/checkpoint-1"
    with pytest.raises(RayviveError, match="holds the checkpoint"):
        setup_of(write(f"import os\nFILE = {file!r}\n{statement}"), path)
    assert (tmp_path / file).read_bytes() == (PLAIN / "agent/checkpoint_1/checkpoint-1").read_bytes()


def test_the_saved_config_settles_a_search_over_one_policy_s_settings():
    script = write("""
        prey = {"model": {"fcnet_activation": tune.grid_search(["tanh", "relu"]), "fcnet_hiddens": [24]}}
        hunter = {"model": {"fcnet_hiddens": [20, 16, 12]}}
        policies = {"hunter": (None, None, None, hunter), "prey": (None, None, None, prey)}
        tune.run("PPO", config={"multiagent": {"policies": policies}})
    """)
    assert_matches(rayvive.load(TWO_POLICIES / "agent", script=script), TWO_POLICIES, "prey")
