"""A saved agent's policies."""

from __future__ import annotations

import copy
import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.outputs import user_path
from rayvive.runtime.policy import Policy


class Agent:
    """Each id has a policy, or the reason why it could not be built.

    `config` is the trainer's. Of it, `env_id` and `env_config` are kept, where they can be a Gym id and its
    settings; `env_config` is None where those are not plain data.
    """

    def __init__(
        self, policies: Mapping[str, Policy | RayviveError], config: Mapping[str, Any] | None = None
    ) -> None:
        self.policies = dict(policies)
        env, settings = (config or {}).get("env"), (config or {}).get("env_config", {})
        self.env_id = env if isinstance(env, str) else None
        self.env_config: dict[str, Any] | None = None
        if self.env_id and re.search(r"-v\d+$", self.env_id) and isinstance(settings, dict):
            with suppress(TypeError, ValueError, RecursionError):
                self.env_config = json.loads(json.dumps(settings, allow_nan=False))

    def __repr__(self) -> str:
        return f"<rayvive.Agent with the policies {list(self.policies)}>"

    @property
    def policy_ids(self) -> tuple[str, ...]:
        """Every policy that was saved, whether it can act or not."""
        return tuple(self.policies)

    @property
    def acting_policy_ids(self) -> tuple[str, ...]:
        return tuple(name for name, policy in self.policies.items() if isinstance(policy, Policy))

    def policy(self, policy_id: str | None = None) -> Policy:
        """The id may be left out when only one policy can act. One that cannot raises its own reason."""
        if policy_id is None:
            if len(self.acting_policy_ids) != 1:
                raise MissingInformation(
                    f"This agent has the policies {list(self.acting_policy_ids)}. "
                    "Name one: agent.policy(ID), or --policy ID."
                )
            (policy_id,) = self.acting_policy_ids
            curable = (MissingInformation, MissingDependency)
            if waiting := [name for name, policy in self.policies.items() if isinstance(policy, curable)]:
                note = f"The policy {policy_id!r} was taken. {waiting} could act too, given what they lack."
                warnings.warn(RayviveWarning(note), stacklevel=2)
        if policy_id not in self.policies:
            raise RayviveError(f"This agent has no policy {policy_id!r}. Choose from {list(self.policies)}.")
        policy = self.policies[policy_id]
        if isinstance(policy, RayviveError):
            raise copy.copy(policy)
        return policy

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a converted agent, which `rayvive.load` opens with the base install alone.

        `folder` must be new, empty or an earlier converted agent, which is replaced only on success.
        """
        from rayvive.runtime.converted import write_agent

        write_agent(self.policies, {"env": self.env_id, "env_config": self.env_config}, user_path(folder))
        for policy_id, reason in self.policies.items():
            if isinstance(reason, RayviveError):
                warnings.warn(
                    RayviveWarning(f"The policy {policy_id!r} was left out. {reason}"), stacklevel=2
                )
