"""The legacy image's name mapping. The names are those that TensorFlow 2.0 and 2.10 give."""

import runpy

import pytest
from places import ROOT

NAMES = runpy.run_path(str(ROOT / "legacy" / "rayvive_legacy" / "names.py"))
rename, UnmatchedVariables = NAMES["rename"], NAMES["UnmatchedVariables"]


def test_another_policys_weights_are_taken_only_where_ray_takes_them():
    weights = {"main/fc/kernel": 1, "main/main/fc/kernel/Adam": 2}
    variables = ["rival/fc/kernel", "rival/rival/fc/kernel/Adam"]
    assert rename(weights, variables, complete=True, any_policy=True) == dict(
        zip(variables, [1, 2], strict=True)
    )
    with pytest.raises(UnmatchedVariables, match="no variable: main/fc/kernel"):
        rename(weights, variables, complete=True)


@pytest.mark.parametrize(
    ("saved", "variable"),
    [
        ("ppo/lstm/kernel", "ppo/lstm/lstm_cell/kernel"),
        ("ppo/lstm/recurrent_kernel", "ppo/lstm/lstm_cell_3/recurrent_kernel"),
        ("ppo/gru/bias", "ppo/gru/gru_cell/bias"),
        ("ppo/simple_rnn/bias", "ppo/simple_rnn/simple_rnn_cell/bias"),
        ("ppo/lstm/lstm_cell/kernel", "ppo/lstm/lstm_cell_1/kernel"),
        ("ppo/lstm/lstm_cell/kernel", "ppo/lstm/kernel"),
        ("ppo/rnn/lstm_cell/kernel", "ppo/rnn/lstm_cell/kernel"),
        ("ppo/lstm/kernel", "ppo_wk12/lstm/lstm_cell/kernel"),
    ],
)
def test_a_weight_finds_its_renamed_variable(saved, variable):
    weights = {saved: 1, "ppo/logits/kernel": 2}
    assert rename(weights, ["ppo/logits/kernel", variable], complete=True) == {
        variable: 1,
        "ppo/logits/kernel": 2,
    }


def test_two_layers_of_one_shape_are_not_swapped():
    weights = {"p/lstm_1/kernel": "second", "p/lstm/kernel": "first"}
    variables = ["p/lstm/lstm_cell/kernel", "p/lstm_1/lstm_cell_1/kernel"]
    assert [rename(weights, variables, complete=True)[name] for name in variables] == ["first", "second"]


@pytest.mark.parametrize(
    ("saved", "variables"),
    [
        ("p/lstm/kernel", ["p/core/lstm_cell/kernel"]),
        ("p/lstm/kernel", ["q/lstm/lstm_cell/kernel"]),
        ("red_cell/fc/kernel", ["blue_cell/fc/kernel"]),
        ("p/rnn/kernel", ["p/rnn/lstm_cell/kernel", "p/rnn/lstm_cell_1/kernel"]),
    ],
)
def test_a_weight_without_one_clear_variable_is_an_error(saved, variables):
    with pytest.raises(UnmatchedVariables, match=f"Weights with no variable: {saved}\n"):
        rename({saved: 1}, variables, complete=False)


def test_only_a_restore_must_set_every_variable():
    weights, variables = {"p/fc/kernel": 1}, ["p/fc/kernel", "p/fc/bias"]
    assert rename(weights, variables, complete=False) == weights
    with pytest.raises(UnmatchedVariables, match="Variables with no weight: p/fc/bias\n"):
        rename(weights, variables, complete=True)
