"""Scripts whose first trainer, as built here, need not be the agent's. That one has tanh."""

import json
from pathlib import Path

import pytest
from compat.training_scripts import HEAD, PLAIN, TUNE, assert_matches, bare, setup_of, write
from places import RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError

MAKE = """
import functools, os, random
import numpy as np
def make(kind='relu'):
    return ppo.PPOTrainer({'model': {'fcnet_activation': kind}}, 'CartPole-v0')
def run(kind='relu'):
    trainer = make(kind)
    for _ in range(9):
        trainer.train()
"""
TANH = {"model": {"fcnet_activation": "tanh"}}


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


LATER_RUNS = {
    "loop": "for kind in ['relu', 'tanh']:\n    run(kind)",
    "stages": "for stage in range(2):\n    run('tanh' if stage else 'relu')",
    "while": "kinds = ['tanh', 'relu']\nwhile kinds:\n    run(kinds.pop())",
    "map": "list(map(run, ['relu', 'tanh']))",
    "comprehension": "[ray.remote(run).remote(kind) for kind in ['relu', 'tanh']]",
    "tasks": "task = ray.remote(run)\nray.get([task.remote('relu'), task.remote('tanh')])",
    "functions": "def first(): run()\ndef second(): run('tanh')\nfirst(); second()",
    "defined later": "run()\ndef second(): run('tanh')\nif __name__ == '__main__':\n    second()",
    "table": "jobs = {'b': functools.partial(run, 'tanh')}\nrun()\njobs['b']()",
    "tune": "run()\n" + TUNE.format(""),
    "tuners": "a, b = tune.Tuner('PPO'), tune.Tuner('DQN')\na.fit()\nb.fit()",
    "curriculum": "t = make()\nfor i in range(9):\n    t.train()\n    if i == 5:\n        t = make('tanh')",
    "passed on": "def learn(t): t.train()\nlearn(make())\nlearn(make('tanh'))",
    "class in a variable": "kind = ppo.PPOTrainer\nrun()\nkind().train()",
    "methods": "class Course:\n    def easy(self): run()\n    def hard(self): run('tanh')\n"
    "course = Course()\ncourse.easy()\ncourse.hard()",
    "opponent": "make().restore('opponent')\nrun('tanh')",
    "failure": "teacher = make()\nopen('teacher.pkl')\nrun('tanh')",
    "imported later": "run()\nimport second\nsecond.main()",
}


@pytest.mark.parametrize("source", LATER_RUNS.values(), ids=LATER_RUNS)
def test_a_run_that_may_follow_is_asked_about(source):
    write(HEAD + "def main(): ppo.PPOTrainer().train()", "second.py")
    with pytest.raises(MissingInformation, match=r"another may follow \(.*train\.py, line"):
        rayvive.load(bare(), script=write(MAKE + source))


def test_only_the_run_s_settings_answer():
    script, path = write(MAKE + LATER_RUNS["functions"]), bare()
    with pytest.raises(MissingInformation, match="another may follow"):
        rayvive.load(path, script=script, config={"tensorflow_version": 1})
    with pytest.warns(rayvive.RayviveWarning, match="Took 'tanh'"):
        assert_matches(rayvive.load(path, script=script, config=TANH))
    write('{"stage": 2}', "results/trial/params.json")
    with pytest.raises(MissingInformation, match="another may follow"):
        rayvive.load(path, script=script)


ORDINARY = {
    "evaluates": "def play():\n    make('tanh').restore('last')\nrun('tanh')\nplay()",
    "same name": "def train():\n    t = make('tanh')\n    while True: t.train()\ntrain()",
    "helper": "def once(t): t.train()\nt = make('tanh')\nfor _ in range(9): once(t)",
    "class": "class Runner:\n    def __init__(self): self.t = make('tanh')\n"
    "    def train(self): self.t.train()\nrunner = Runner()\nfor _ in range(9): runner.train()",
    "returns": "def main():\n    if ray:\n        run('tanh')\n        return\n    run()\nmain()",
    "resources": "try:\n    import absent\nexcept ImportError:\n    absent = None\n"
    "if not os.path.exists('logs'): os.mkdir('logs')\nmodel = {'fcnet_activation': 'tanh'}\n"
    + TUNE.format("'seed': random.randint(0, 9), 'num_gpus': len(ray.get_gpu_ids()), 'model': model"),
    "builder": "config = ppo.PPOConfig().environment('CartPole-v0').resources(num_gpus=os.cpu_count())\n"
    "tune.Tuner('PPO', param_space=config).fit()",
    "resumes": "def resumed(config):\n    if not os.path.exists('last'): return config\n    return config\n"
    "tune.run('PPO', config=resumed({'env': 'CartPole-v0'}))",
    "namesake variable": "def toss():\n    kind = random.random()\nrun('tanh')",
    "changed afterwards": "config = {'model': {}}\nt = ppo.PPOTrainer(config, 'CartPole-v0')\n"
    "config['model']['fcnet_activation'] = t.config['model']['fcnet_activation'] = 'relu'\nt.train()",
    "task changes its argument": "@ray.remote\ndef probe(c): c['model']['fcnet_activation'] = 'relu'\n"
    "model = {}\nprobe.remote({'model': model})\n" + TUNE.format("'model': model"),
    "task changes a global": "model = {}\n@ray.remote\ndef probe(): model['fcnet_activation'] = 'relu'\n"
    "probe.remote()\n" + TUNE.format("'model': model"),
    "put": "model = {}\nkept = ray.put(model)\nmodel['fcnet_activation'] = 'relu'\n"
    + TUNE.format("'model': ray.get(kept)"),
    "opponent in the environment": "def env(config):\n    make().restore('opponent')\n"
    "    return gym.make('CartPole-v0')\ntune.register_env('own', env)\nppo.PPOTrainer(env='own').train()",
}


@pytest.mark.parametrize("source", ORDINARY.values(), ids=ORDINARY)
def test_a_script_of_one_run_needs_no_answer(source):
    assert_matches(rayvive.load(bare(), script=write(MAKE + source)))


UNSURE = {
    "choice": "run(random.choice(['relu', 'tanh']))",
    "random search": "def draw(): return {'kind': ['relu', 'tanh'][np.random.randint(2)]}\n"
    "run(draw()['kind'])",
    "GPU": "kind = 'relu'\nif ray.get_gpu_ids():\n    kind = 'tanh'\nrun(kind)",
    "GPU in a module": "from machine import HAS_GPU\nrun('tanh' if HAS_GPU else 'relu')",
    "file": "import json\nconfig = {}\nif os.path.exists('best.json'):\n"
    "    config.update(json.load(open('best.json')))\nppo.PPOTrainer(config).train()",
    "other branch": "def big(): ppo.PPOTrainer().train()\n"
    "if os.path.isdir('/data'): big()\nelse: make().train()",
    "whole config": "small, big = {'model': {'fcnet_activation': 'relu'}}, {}\n"
    "config = big if os.cpu_count() > 999 else small\ntune.run('PPO', config={**config, 'lr': 1})",
    "branch that builds": "if os.path.exists('/data'): t = ppo.PPOTrainer({})\nelse: t = make()\nt.train()",
    "import": "try:\n    from local import KIND\nexcept ImportError:\n    KIND = 'relu'\nrun(KIND)",
    "lost name": "import absent\nkind = 'relu'\ntry:\n    kind = absent.KIND\n"
    "except Exception:\n    pass\nrun(kind)",
    "passed over": "import defaults\n" + TUNE.format(""),
    "PBT": "from ray.tune.schedulers import PopulationBasedTraining as PBT\n"
    "tune.run('PPO', scheduler=PBT(hyperparam_mutations={'clip_actions': [True, False]}))",
    "sampled for a function": "tune.run(lambda c: run(c['kind']), config={'kind': tune.sample_from(print)})",
    "trials share the defaults": "def trial(given):\n    config = ppo.DEFAULT_CONFIG.copy()\n"
    "    if given['relu']: config['model']['fcnet_activation'] = 'relu'\n"
    "    ppo.PPOTrainer(config, 'CartPole-v0').train()\n"
    "tune.run(trial, config={'relu': tune.grid_search([True, False])})",
}


@pytest.mark.parametrize("source", UNSURE.values(), ids=UNSURE)
def test_a_setting_that_may_have_been_another_is_asked_about(source):
    write("import ray\nHAS_GPU = bool(ray.get_gpu_ids())", "machine.py")
    write(HEAD + "import absent\nppo.DEFAULT_CONFIG['model']['fcnet_activation'] = absent.X", "defaults.py")
    with pytest.raises(MissingInformation, match=r"depend on|searches over kind|differ in model"):
        rayvive.load(bare(), script=write(MAKE + source))


ENV = """
class Env(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (4,))
    def __init__(self, config):
        self.action_space = gym.spaces.Box(*config.get('bounds', [-1, 1]), (1,))
"""


@pytest.mark.parametrize(
    ("scripted", "saved", "high"),
    [
        ({"bounds": (-3, 3)}, {"bounds": [-2, 2]}, 2),
        ({}, {"bounds": [-2, 2]}, 2),
        ({"bounds": [0, 3]}, {}, 1),
    ],
)
def test_the_saved_env_config_makes_the_spaces(scripted, saved, high):
    path = bare()
    write(json.dumps({"env_config": saved, "model": TANH["model"]}), "results/trial/params.json")
    setup = setup_of(write(ENV + f"tune.run('PPO', config=dict(env=Env, env_config={scripted}))"), path)
    assert setup.action_spaces["default_policy"].high == [high]


def test_each_trial_has_the_environment_that_it_registered():
    source = """
def trial(config):
    tune.register_env('own', lambda _: Env({'bounds': [0, config['high']]}))
    ppo.PPOTrainer(env='own').train()
tune.run(trial, config={'high': tune.grid_search([1, 2])})
"""
    with pytest.raises(MissingInformation, match="differ in action_spaces"):
        setup_of(write(ENV + source), bare())


def test_two_models_under_one_name_are_refused():
    source = """
from ray.rllib.models import ModelCatalog, ModelV2
class A(ModelV2): pass
class B(ModelV2): pass
for model in (A, B):
    ModelCatalog.register_custom_model('own', model)
    ppo.PPOTrainer({'model': {'custom_model': 'own'}})
"""
    with pytest.raises(RayviveError, match="second class as 'own'"):
        setup_of(write(source), bare())


def test_a_module_that_two_folders_above_have_is_not_chosen():
    for folder in (".git", "old/bin"):
        Path(folder).mkdir(parents=True)
    write("KIND = 'tanh'", "settings.py")
    write("KIND = 'relu'", "old/settings.py")
    with pytest.raises(RayviveError, match="No module named 'settings'"):
        setup_of(write(HEAD + MAKE + "import settings\nrun(settings.KIND)", "old/bin/start.py"), bare())


def notebook(*cells, counts=range(1, 99)):
    code = [
        {"cell_type": "code", "source": text.splitlines(True), "execution_count": count}
        for text, count in zip(cells, counts, strict=False)
    ]
    return write(json.dumps({"cells": [{"cell_type": "markdown", "source": "# A run"}, *code]}), "a.ipynb")


def test_a_notebook_is_read_without_ipython_s_commands():
    script = notebook(
        "%matplotlib inline\nif True:\n    !touch ran \\\n  twice\nfiles = !touch ran\nlen?",
        "%%bash\ntouch ran",
        HEAD + MAKE + "kind = ('%sh'\n% 'tan')",
        "%%time\n%time run(kind)",
    )
    assert_matches(rayvive.load(bare(), script=script))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("cells", "counts", "cause"),
    [
        (["run()", "%time run('tanh')"], [1, 2, 3], r"may follow \(.*a.ipynb, cell 4, line 1"),
        (["kind = 'relu'", "run(kind)", "kind = 'tanh'"], [1, 2, 4, 3], "cell 5 last ran before"),
        (["kind = 'tanh'", "kind = 'relu'", "run(kind)"], [1, 2, None, 3], "cell 4, which was passed over"),
        (["%run settings.py", "run()"], [1, 2, 3], "`%run` in cell 3"),
        (["!ls\n{}[1]"], [1, 2], "a.ipynb, cell 3, line 2: it raises KeyError"),
        (["\ndef ("], [1, 2], "a.ipynb, cell 3, line 2: syntax error"),
    ],
)
def test_a_notebook_s_questions_and_errors_name_the_cell(cells, counts, cause):
    with pytest.raises(RayviveError, match=cause):
        rayvive.load(bare(), script=notebook(HEAD + MAKE, *cells, counts=counts))


def test_what_is_no_notebook():
    with pytest.raises(RayviveError, match=r"a\.ipynb: it is no notebook"):
        rayvive.load(PLAIN / "agent", script=write("<html>", "a.ipynb"))


@pytest.mark.needs("onnxscript")
def test_a_model_in_a_notebook_is_traced():
    case = RECORDED / "ray085_torch_custom_lstm"
    model = json.loads(next((case / "agent").rglob("params.json")).read_text())["model"]
    training = f"tune.run('PPO', config=dict(use_pytorch=True, model={model}))"
    script = notebook(HEAD, (case / "models.py").read_text(), training)
    spaces = {"observation_space": "Box(6)", "action_space": "Discrete(4)"}
    assert_matches(rayvive.load(bare(case), script=script, **spaces), case)
