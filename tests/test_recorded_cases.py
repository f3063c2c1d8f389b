"""Every case gives what its old release computed, by every route of the base install."""

import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import case_params, load_case

import rayvive
from rayvive.real_ray.verify import TOLERANCE, relative_error, replay_case
from rayvive.runtime.export import export_policy
from rayvive.spaces import leaves, nest
from rayvive.spaces.kinds import leaf_name

pytestmark = [
    pytest.mark.parametrize("folder", case_params()),
    pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning"),
]


def assert_matches(case, agent):
    for policy_id, comparison in replay_case(case, agent).items():
        assert comparison.matches, f"{policy_id}: {comparison.first_difference}"


def recorded_policies(folder):
    case, agent = load_case(folder)
    return [(agent.policy(policy_id), recording) for policy_id, recording in case.recordings.items()]


def test_the_agent_matches_its_recording(folder):
    assert_matches(*load_case(folder))


def test_so_does_its_converted_copy(folder, tmp_path):
    case, agent = load_case(folder)
    agent.save(tmp_path / "converted")
    assert {path.suffix for path in (tmp_path / "converted").iterdir()} == {".json", ".onnx"}
    assert_matches(case, rayvive.load(tmp_path / "converted"))


def test_so_does_a_pickled_copy(folder):
    case, agent = load_case(folder)
    assert_matches(case, pickle.loads(pickle.dumps(copy.deepcopy(agent))))


def test_a_batch_gives_what_single_steps_give(folder):
    for policy, recording in recorded_policies(folder):
        states, steps = [policy.initial_state()], []
        for t in range(recording.steps):
            steps.append(
                policy.step(recording.obs(t), states[-1], recording.prev_action(t), recording.prev_reward(t))
            )
            states.append(steps[-1].state)
        everything = slice(None)
        batch = policy.step_batch(
            recording.obs(everything),
            [np.stack(rows) for rows in zip(*states[:-1], strict=True)],
            recording.prev_action(everything),
            recording.arrays["prev_reward"],
        )
        assert relative_error(batch.action, recording.action(everything)) <= TOLERANCE
        assert relative_error(batch.logits, [step.logits for step in steps]) <= TOLERANCE
        if batch.value is not None:
            assert relative_error(batch.value, [step.value for step in steps]) <= TOLERANCE
        for index, state in enumerate(batch.state):
            assert relative_error(state, [step.state[index] for step in steps]) <= TOLERANCE


def test_an_episode_gives_what_steps_give(folder):
    for policy, recording in recorded_policies(folder):
        episode = policy.episode()
        for _ in range(2):
            state, previous = policy.initial_state(), None
            for t in range(min(recording.steps, 6)):
                step = policy.step(recording.obs(t), state, previous, recording.prev_reward(t))
                state, previous = step.state, step.raw_action
                assert (
                    relative_error(episode.act(recording.obs(t), recording.prev_reward(t)), step.action) == 0
                )
                assert relative_error(episode.last_step.logits, step.logits) == 0
            episode.reset()


def test_an_export_gives_the_recorded_actions_on_bare_onnxruntime(folder, tmp_path):
    for policy, recording in recorded_policies(folder):
        graph = export_policy(policy.spec, tmp_path / "agent.onnx")
        onnx.checker.check_model(tmp_path / "agent.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
        state = {f"state_in_{index}": rows for index, rows in enumerate(policy.initial_state(1))}
        for t in range(recording.steps):
            feeds = {
                name: recording.arrays[name][t].astype(port.dtype).reshape(1, *port.shape)
                for name, port in graph.inputs.items()
                if name not in state
            }
            results = dict(zip(graph.outputs, session.run(None, feeds | state), strict=True))
            state = {name: results[name.replace("_in_", "_out_")] for name in state}
            parts = (results[leaf_name("action", path)] for path, _ in leaves(recording.action_space))
            assert relative_error(nest(recording.action_space, parts), recording.action(t)) <= TOLERANCE
