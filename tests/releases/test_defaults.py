"""The release table against the settings that the real releases printed."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
from cases import case_folders
from networks.saved_policies import saved_policy
from places import AGENTS, ROOT

from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.dating import narrow, narrow_by_model
from rayvive.releases.history import CONFIG_KEYS, MODEL_DEFAULTS, MODEL_KEYS, UNSET, Release, as_version

TOOL = runpy.run_path(str(ROOT / "tools" / "release_defaults.py"))
REAL = TOOL["read_real"]()
each_release = pytest.mark.parametrize("release", sorted(REAL, key=as_version))


def comparable(config):
    """The shim has no classes to put in a config, and lists no default policy there."""
    config = json.loads(json.dumps(config).replace('"<object>"', "null"))
    config.get("multiagent", {}).pop("policies", None)
    return config


def test_the_table_is_made_from_the_real_settings():
    assert TOOL["TABLE"].read_text() == TOOL["table"](REAL), "Run tools/release_defaults.py."


def test_every_release_of_the_old_api_stack_with_a_recording_has_been_read():
    folders = (folder for folder in case_folders(shared=False) if "_new_" not in folder.name)
    details = (json.loads((folder / "case.json").read_text()) for folder in folders)
    assert {case["ray"] for case in details} <= REAL.keys()


@each_release
def test_a_script_sees_the_real_defaults(release):
    names = [name for name in REPRODUCED if name in REAL[release]]
    command = [sys.executable, "-m", "rayvive", "run", "--release", release, TOOL["PRINTER"], *names]
    seen = json.loads(subprocess.check_output(command))[release]
    for name in ["MODEL_DEFAULTS", "COMMON_CONFIG", *names]:
        assert comparable(seen[name]) == comparable(REAL[release][name]), name


@each_release
def test_the_rows_have_the_real_keys_and_values(release):
    version, real = as_version(release), REAL[release]
    model = {key: MODEL_DEFAULTS[key] for key, span in MODEL_KEYS.items() if span.holds(version)}
    assert model.keys() == real["MODEL_DEFAULTS"].keys()
    assert all(value in (model[key], UNSET) for key, value in real["MODEL_DEFAULTS"].items())
    keys = {key for key, span in CONFIG_KEYS.items() if span.holds(version)}
    assert keys == CONFIG_KEYS.keys() & real["COMMON_CONFIG"].keys()


@each_release
def test_the_records_have_the_real_defaults(release):
    for name, algorithm in REPRODUCED.items():
        is_refused = algorithm.family == "ddpg" and release.startswith("0.6")
        if (config := REAL[release].get(name)) and not is_refused:
            assert as_version(algorithm.first) <= as_version(release), name
            assert {key: config.get(key, x) for key, x in algorithm.defaults.items()} == algorithm.defaults


@each_release
def test_a_default_config_rules_out_neither_its_release_nor_its_algorithm(release):
    version, saved = as_version(release), saved_policy(AGENTS / "ray085_ppo_default")
    for name, algorithm in REPRODUCED.items():
        if config := REAL[release].get(name):
            dated = narrow_by_model(narrow(set(), config), config)
            assert dated.earliest <= version <= dated.latest, name
            if name == "SimpleQ" and "dueling" in config:
                continue  # it had DQN's config, and only its weights tell
            traces = frozenset(["episodes_so_far"] if algorithm.family == "evolution" else [])
            unnamed = replace(saved, algorithm=None, folder_algorithm=None, weights={}, traces=traces)
            unnamed = replace(unnamed, config=config, release=Release(version, version))
            assert (algorithm.acts_as or name) in candidate_algorithms(unnamed)
