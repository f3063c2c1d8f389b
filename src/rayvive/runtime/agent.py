"""A saved agent: its policies, and the config that it was trained with."""

from __future__ import annotations

import copy
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, NoWeights, RayviveError, RayviveWarning, printable
from rayvive.outputs import PathLike, user_path
from rayvive.runtime.policy import Policy
from rayvive.spaces import Space

_DATA = (type(None), bool, int, float, str, bytes, np.generic, np.ndarray, Space)
# What Tune wrote into params.json in place of an object.
_PRINTED_OBJECT = re.compile(r"<(class '.*'|.* at 0x[0-9a-fA-F]+)>")
_COLUMNS = ("Policy", "Algorithm", "Network", "Observations", "Actions")


class Agent:
    """The policies of one checkpoint. Made by `rayvive.load`.

    Args:
        policies: For each id, the policy or the reason why it could not be built.
        config: The trainer's config.
        missing_env_settings: Keys that were taken out of its `env_config`.
        timesteps_total: How many steps the agent was trained for.
        kl_coeffs: PPO's KL coefficient when it was saved, by policy id.

    Attributes:
        config: The trainer's config, as it was saved. A converted agent has only a part of it.
        env_id: The name of its environment, if the config has one.
        env_config: That environment's settings, or None if they are not all known.
        missing_env_settings: The keys of those that are not: they were code, or were withheld on conversion.
        script: What `load` learned from the training script, if it was given one. It is not stored.
    """

    def __init__(
        self,
        policies: Mapping[str, Policy | RayviveError],
        config: Mapping[str, Any] | None = None,
        missing_env_settings: Iterable[str] = (),
        timesteps_total: int | None = None,
        kl_coeffs: Mapping[str, float] | None = None,
    ) -> None:
        self.policies = dict(policies)
        self.config = dict(config or {})
        self.timesteps_total, self.kl_coeffs = timesteps_total, dict(kl_coeffs or {})
        self.script: Any = None
        env = self.config.get("env")
        self.env_id = env if isinstance(env, str) else None
        settings = self.config.get("env_config", None if env is None else {})
        known = dict(settings) if isinstance(settings, Mapping) else None
        unusable = [str(key) for key, value in (known or {}).items() if not _is_data(value)]
        self.missing_env_settings = tuple(dict.fromkeys([*missing_env_settings, *unusable]))
        self.env_config = None if self.missing_env_settings else known
        for policy in self.policies.values():
            if self.config and isinstance(policy, Policy):
                policy.trainer_config, policy.missing_env_settings = self.config, self.missing_env_settings

    def __getstate__(self) -> dict[str, Any]:
        """A config may hold code, which a pickle keeps only as its name."""
        return {**self._details(), "policies": self.policies, "config": _as_data(self.config)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "config" not in state:  # pickled by rayvive 0.1
            config = {"env": state["env_id"], "env_config": state["env_config"]}
            state = {"policies": state["policies"], "config": config}
        Agent.__init__(self, **state)

    def _details(self) -> dict[str, Any]:
        names = ("missing_env_settings", "timesteps_total", "kl_coeffs")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        lines = [f"  {name}: {', '.join(filter(None, cells))}" for name, *cells in self._rows()]
        return printable("\n".join([f"<rayvive.Agent{self._title()}", *lines]) + ">", keep="\n")

    def _repr_html_(self) -> str:
        from html import escape

        rows = [
            "".join(
                f"<td colspan={1 if column < len(row) - 1 else 6 - len(row)}>{escape(cell)}</td>"
                for column, cell in enumerate(row)
            )
            for row in self._rows()
        ]
        header = "".join(f"<th>{name}</th>" for name in _COLUMNS)
        body = "".join(f"<tr>{row}</tr>" for row in (header, *rows))
        return f"<table><caption>rayvive.Agent{escape(self._title())}</caption>{body}</table>"

    def _title(self) -> str:
        releases = (each.spec.origin.release for each in self.policies.values() if isinstance(each, Policy))
        release = next(filter(None, releases), None)
        return f" of Ray {release}" * bool(release) + f" for {self.env_id}" * bool(self.env_id)

    def _rows(self) -> Iterable[tuple[str, ...]]:
        for name, policy in self.policies.items():
            if isinstance(policy, RayviveError):
                yield name, f"cannot act: {str(policy).splitlines()[0]}"
            else:
                spec, origin = policy.spec, policy.spec.origin
                spaces = str(spec.observation_space), str(spec.action_space)
                yield name, origin.algorithm or "", origin.network or "", *spaces

    @property
    def policy_ids(self) -> tuple[str, ...]:
        """Every policy that was saved, whether it can act or not."""
        return tuple(self.policies)

    @property
    def acting_policy_ids(self) -> tuple[str, ...]:
        """The policies that can act."""
        return tuple(name for name, policy in self.policies.items() if isinstance(policy, Policy))

    def policy(self, policy_id: str | None = None) -> Policy:
        """Return one policy.

        Args:
            policy_id: Its id. It may be left out if all other policies were scripted.

        Raises:
            MissingInformation: There are several, and none was named.
            RayviveError: There is no such policy, or it cannot act. The message gives its reason.
        """
        if policy_id is None:
            trained = [name for name, policy in self.policies.items() if not isinstance(policy, NoWeights)]
            if len(trained) != 1:
                raise MissingInformation(
                    f"This agent has the policies {trained}. Name one: agent.policy(ID), or --policy ID."
                )
            (policy_id,) = trained
        if policy_id not in self.policies:
            raise RayviveError(f"This agent has no policy {policy_id!r}. Choose from {list(self.policies)}.")
        policy = self.policies[policy_id]
        if isinstance(policy, RayviveError):
            raise copy.copy(policy)
        return policy

    def with_dict_order(self, returned: Any) -> Agent:
        """Return this agent with `Policy.with_dict_order` applied to each policy."""
        policies = {
            name: policy.with_dict_order(returned) if isinstance(policy, Policy) else policy
            for name, policy in self.policies.items()
        }
        agent = Agent(policies, self.config, **self._details())
        agent.script = self.script
        return agent

    def save(self, folder: PathLike) -> None:
        """Write a converted agent, which `rayvive.load` opens with the base install alone.

        Of the environment's settings, only those that are true, false or None are stored.

        Args:
            folder: A new or empty folder, or an earlier converted agent, which is replaced only on success.
        """
        from rayvive.runtime.converted import StoredAgent, write_agent

        write_agent(StoredAgent(self.policies, self.config, **self._details()), user_path(folder))
        for policy_id, reason in self.policies.items():
            if isinstance(reason, RayviveError):
                warnings.warn(
                    RayviveWarning(f"The policy {policy_id!r} was left out. {reason}"), stacklevel=2
                )


def _is_data(value: Any) -> bool:
    if isinstance(value, str):
        return not _PRINTED_OBJECT.fullmatch(value)
    if isinstance(value, dict):
        return all(map(_is_data, value.items()))
    return all(map(_is_data, value)) if isinstance(value, list | tuple | set) else isinstance(value, _DATA)


def _as_data(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_data(key): _as_data(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_data, value)] if isinstance(value, list) else tuple(map(_as_data, value))
    return value if _is_data(value) else str(value)
