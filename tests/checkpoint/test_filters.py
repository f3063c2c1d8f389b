import numpy as np
import pytest
from checkpoint import crafting
from checkpoint.crafting import Raw, call
from checkpoint.samples import only_policy, read, recorded_parts

from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.pickles.parser import parse
from rayvive.spaces import from_json

WEIGHTS = {"weights": crafting.dense_weights([3, 2, 2]), "global_timestep": 1}


def saved_with(tmp_path, node):
    """A checkpoint with a filter object or, for a dict, the state of a filter's connector."""
    state, filters = dict(WEIGHTS), {"p": node}
    if isinstance(node, dict):
        connectors = [("ObsPreprocessorConnector", None), ("MeanStdObservationFilterAgentConnector", node)]
        state["connector_configs"], filters = {"agent": ("AgentConnectorPipeline", connectors)}, {"q": None}
    (tmp_path / "checkpoint-1").write_bytes(crafting.checkpoint({"p": state}, filters))
    return tmp_path


@pytest.mark.parametrize("part", recorded_parts("filters"))
def test_a_filter_computes_what_its_release_did(part, tmp_path):
    path = saved_with(tmp_path, parse(part["pickle"], ReadBudget()))
    saved = only_policy(path, observation_space=from_json(part["space"]) if "space" in part else None).filter
    limit = saved.clip or np.inf
    result = np.clip((part["input"] - saved.mean) / (saved.std + saved.epsilon), -limit, limit)
    np.testing.assert_allclose(result, part["output"], rtol=1e-12)


def test_a_filter_in_a_connector_is_announced_and_can_be_left_out(trial, tmp_path):
    stats = crafting.tree_of(trial / "checkpoint_1/checkpoint-1")["worker"].tree["filters"]["default_policy"]
    path = saved_with(tmp_path, stats.state) / "checkpoint-1"
    assert "compute_single_action" in read(path).notes[0]
    assert only_policy(path, config={"observation_filter": "NoFilter"}).filter is None


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (call("mine.RewardScaler"), "mine.RewardScaler"),
        (call("ray.MeanStdFilter", demean=True), "incomplete"),
        (call("ray.MeanStdFilter", rs={"_n": 3, "_M": np.full(3, np.nan), "_S": np.ones(3)}), "NaN"),
    ],
)
def test_a_filter_that_cannot_be_applied_stops_its_policy(tmp_path, node, cause):
    assert cause in str(only_policy(saved_with(tmp_path, node)).problem)


def test_lost_statistics_are_not_taken_for_no_filter(tmp_path):
    policy = only_policy(saved_with(tmp_path, Raw(b"N")), config={"observation_filter": "MeanStdFilter"})
    assert "statistics are not in these files" in str(policy.problem)


@pytest.mark.parametrize(
    "fields",
    [
        {"running_stats": {"num_pushes": 3, "mean_array": np.ones(3), "renamed": np.ones(3)}},
        {"renamed": {"num_pushes": 3, "mean_array": np.ones(3), "std_array": np.ones(3)}},
    ],
)
def test_a_field_of_a_later_release_is_not_called_damage(tmp_path, fields):
    problem = str(only_policy(saved_with(tmp_path, call("ray.MeanStdFilter", **fields))).problem)
    assert "the field 'renamed'" in problem and "later release" in problem and "damaged" not in problem
