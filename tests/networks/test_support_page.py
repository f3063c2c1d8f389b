"""docs/support.md is current, and has a recording behind every algorithm and network that we claim."""

import runpy
from types import SimpleNamespace

import pytest
from places import ROOT

from rayvive.networks.layers import TENSORFLOW_ACTIVATIONS, TORCH_ACTIVATIONS

table = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "support_table.py")))
pytestmark = pytest.mark.xdist_group("support page")

LAST_FLAT_VECTOR = (0, 7, 6)


@pytest.fixture(scope="module")
def coverage():
    return table.coverage()


def frameworks(cells):
    return {"torch" if column == "torch" else "tf" for column, releases in cells.items() if releases}


def test_the_page_is_current(coverage):
    assert table.PAGE.read_text() == table.page(coverage), "Run tools/support_table.py."


@pytest.mark.parametrize("algorithm", table.ALGORITHMS)
def test_each_algorithm_has_a_case(coverage, algorithm):
    assert frameworks(coverage["Algorithms"].get(algorithm, {}))


@pytest.mark.parametrize(
    "algorithm",
    ["PPO", "APPO", "IMPALA", "A3C", "PG", "MARWIL", "DQN", "DDPG", "TD3", "SAC, continuous", "ES", "ARS"],
)
def test_each_family_has_a_case_in_the_flat_vector(coverage, algorithm):
    releases = coverage["Algorithms"][algorithm]["tf"]
    assert any(tuple(map(int, release.split("."))) <= LAST_FLAT_VECTOR for release in releases)


@pytest.mark.parametrize(
    ("title", "row"),
    [
        *(("Heads of DQN, Ape-X and R2D2", name) for name in table.HEADS),
        *(("Networks", name) for name in table.NETWORKS),
        *(("Settings and preprocessing", f"`{key}`") for key in table.SWITCHES),
    ],
)
def test_each_network_has_a_case_in_both_frameworks(coverage, title, row):
    assert frameworks(coverage[title].get(row, {})) == {"tf", "torch"}


@pytest.mark.parametrize("row", ["default `conv_filters`", "Atari screens", "Atari RAM"])
def test_what_both_frameworks_share_has_a_case(coverage, row):
    assert frameworks(coverage["Settings and preprocessing"].get(row, {}))


@pytest.mark.parametrize(
    ("framework", "known"), [("tf", TENSORFLOW_ACTIVATIONS), ("torch", TORCH_ACTIVATIONS)]
)
def test_each_activation_has_a_case_under_one_of_its_names(coverage, framework, known):
    rows = coverage["Activations"]
    checked = {known[name] for name in known if framework in frameworks(rows.get(f"`{name}`", {}))}
    assert [name for name, function in known.items() if function not in checked] == []
