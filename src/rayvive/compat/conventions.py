"""How the inference API differed between releases, and which release the script was written for."""

from __future__ import annotations

from rayvive.releases.behaviour import Behaviour, before, during, since
from rayvive.releases.versions import Release, Version

DEFAULT_RELEASE: Version = (0, 8, 5)

# What the user said, which may be a whole series such as 0.8.
stated_release: Release | None = None


class Conventions(Behaviour):
    # Environments
    passes_env_config_to_gym = since("1.0", "`env_config` reaches `gym.make`")
    uses_gymnasium = since("2.3", "An id is made by gymnasium")

    # The third thing that a policy returns
    returns_action_prob = since("0.7.4", "`action_prob` and `action_logp` are returned")
    returns_dist_inputs = since("0.8.5", "The logits are `action_dist_inputs`, not `behaviour_logits`")
    greedy_logp_is_zero = since("0.8.2", "A greedy action has probability 1")

    # Who scales an action, unless the caller says so
    policy_scales = during("1.5", "1.8", "`Policy.compute_single_action` scales as the config says")
    batch_is_scaled = since("1.11", "The trainer's `compute_actions` unsquashes")

    tuple_actions_are_batches = before("0.8.6", "A Tuple action is a list of arrays with a batch axis")
    skips_filter_with_connectors = since("2.2", "`compute_single_action` leaves out the filter")
    connectors_by_default = since("2.3", "`enable_connectors` is on")


def script_release() -> Version:
    return DEFAULT_RELEASE if stated_release is None else stated_release.latest


def script_conventions() -> Conventions:
    return Conventions(script_release())


def nearest(release: Release) -> Version:
    """The release, among those that can have saved a checkpoint, that is most like the script's."""
    return min(max(script_release(), release.earliest), release.latest)


def shown(version: Version) -> str:
    return ".".join(map(str, version))
