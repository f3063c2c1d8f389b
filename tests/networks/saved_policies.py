"""A recorded case's policy as the reader hands it to the networks, for a test to alter."""

from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.real_ray.verify import read_case


def saved_policy(folder, policy_id="default_policy", **hints):
    recording = read_case(folder).recordings[policy_id]
    spaces = {"observation_space": recording.observation_space, "action_space": recording.action_space}
    by_policy = {name: {policy_id: space} for name, space in spaces.items()}
    return read_checkpoint(folder / "agent", Hints(**{**by_policy, **hints})).policies[policy_id]
