"""The connectors of the old API stack, which stood between environment and policy from Ray 2.0."""

from __future__ import annotations

from typing import Any

from rayvive.checkpoint.limits import USE_REAL_RAY, Allowance, Unreadable
from rayvive.checkpoint.pickles.tree import entries

Connectors = dict[str, dict[Any, Any]]
"""Each one's saved parameters, by its name, in running order."""

_FILTERS = ("MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector")
# In the only order that RLlib itself gave them.
KNOWN = (
    "ClipRewardAgentConnector",
    "ObsPreprocessorConnector",
    *_FILTERS,
    "StateBufferConnector",  # hands on the state and the previous action, as an episode does here
    "ViewRequirementAgentConnector",  # keeps the windows of earlier steps, as the step graph does
    "ConvertToNumpyConnector",
    "NormalizeActionsConnector",
    "ClipActionsConnector",
    "ImmutableActionsConnector",
)


def read(state: Any, allowance: Allowance) -> Connectors:
    found: Connectors = {}
    for side in ("agent", "action"):
        members = _pair(entries(state, "connector_configs").get(side))[1]
        members = members if isinstance(members, list | tuple) else ()
        allowance.spend_values(1 + len(members))
        for name, fields in map(_pair, members):
            name = name[:100] if isinstance(name, str) else ""
            found[f"{name}, twice" if name in found else name] = entries(fields)
    return found


def _pair(node: Any) -> Any:
    return node if isinstance(node, list | tuple) and len(node) == 2 else ("", None)


def refuse_unknown(connectors: Connectors) -> None:
    for name in connectors:
        if name not in KNOWN:
            raise Unreadable(f"it uses the connector {name!r}, whose code we do not have", USE_REAL_RAY)
    if list(connectors) != sorted(connectors, key=KNOWN.index):
        raise Unreadable(
            f"its connectors run in an order of their own: {', '.join(connectors)}", USE_REAL_RAY
        )


def as_settings(connectors: Connectors) -> dict[str, Any]:
    """A restored policy ran its saved connectors, whatever its config said; these settings say the same."""
    if not connectors:
        return {}
    clipping = connectors.get("ClipRewardAgentConnector", {})
    limit = clipping.get("limit")
    limit = float(min(abs(limit), 1e38)) if isinstance(limit, int | float) else 0.0
    settings = {
        "enable_connectors": True,
        "clip_rewards": clipping.get("sign") is True or limit or False,
        "normalize_actions": "NormalizeActionsConnector" in connectors,
        "clip_actions": "ClipActionsConnector" in connectors,
    }
    return (
        settings
        if "ObsPreprocessorConnector" in connectors
        else {**settings, "_disable_preprocessor_api": True}
    )


def filter_fields(connectors: Connectors) -> dict[Any, Any] | None:
    return next((connectors[name] for name in _FILTERS if name in connectors), None)
