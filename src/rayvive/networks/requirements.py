"""What must be known, and what must not have been used, before any network is tried."""

from __future__ import annotations

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelSource
from rayvive.networks import custom, overcooked
from rayvive.networks.context import not_reproduced, required_spaces, where
from rayvive.networks.settings import Settings
from rayvive.spaces import Dict, Space, Tuple, vector_size

_USER_CODE = ("custom_preprocessor", "custom_action_dist")
_KNOWN_FILTERS = ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")


def check(saved: SavedPolicy, models: ModelSource | None) -> None:
    """Everything that is missing is asked for at once."""
    if saved.problem is not None:
        raise saved.problem
    if not saved.weights:
        kind = f"is a {saved.policy_class.name}, and " if saved.policy_class else ""
        raise RayviveError(
            f"{where(saved)} {kind}has no weights in the checkpoint: it was scripted, or kept its network "
            "elsewhere. Use another policy of this agent."
        )
    config = Settings(saved.config, where(saved))
    model = config.section("model")
    for key in _USER_CODE:
        if model.get(key) is not None and not model.is_text(key, ""):
            raise not_reproduced(saved, model.show(key))
    if config.get("observation_filter") is not None and not config.is_text(
        "observation_filter", *_KNOWN_FILTERS
    ):
        raise not_reproduced(saved, config.show("observation_filter"))

    missing: list[MissingInformation] = []
    if not saved.has_config:
        missing.append(
            MissingInformation(
                f"{where(saved)} has no config beside it, and weights do not tell their activation. Put its "
                "params.json or params.pkl in the folder above the checkpoint, or pass config= (--config "
                "FILE); config={} (--config '{}') accepts the release's defaults. If it had a custom "
                "model, pass that as model_file= (--model-file FILE) too."
            )
        )
    name = custom.model_name(model)
    if name and not (overcooked.identify(saved, model) or (models is not None and models.provides(name))):
        missing.append(custom.ask_for_model_file(where(saved), name))
    try:
        required_spaces(saved)
    except MissingInformation as error:
        missing.append(error)
    if missing:
        raise missing[0] if len(missing) == 1 else MissingInformation("\n".join(map(str, missing)))


def caveats(saved: SavedPolicy) -> list[str]:
    """What happened outside the policy, which a caller has to stand in for."""
    multiagent, notes = saved.config.get("multiagent"), []
    section = multiagent if isinstance(multiagent, dict) else {}
    if section.get("observation_fn") is not None or saved.config.get("observation_fn") is not None:
        notes.append(
            f"{where(saved)} was trained behind an observation_fn. Give it observations as that returned "
            "them."
        )
    if _fits_in_two_orders(required_spaces(saved)[0]):
        notes.append(
            f"{where(saved)}: its Dict observations are read in the order of the space's keys, as RLlib read "
            "an OrderedDict. If the environment returned a plain dict, RLlib sorted the keys: then pass "
            "observation_space= (--observation-space) with sorted keys."
        )
    return notes


def _fits_in_two_orders(space: Space) -> bool:
    """Whether sorting some Dict's keys moves its members, but only to places of the same size."""
    if not isinstance(space, Dict):
        return isinstance(space, Tuple) and any(map(_fits_in_two_orders, space.spaces))
    pairs = list(
        zip(
            space.items,
            sorted(space.items, key=lambda item: (isinstance(item[0], str), item[0])),
            strict=True,
        )
    )
    moved = [(first, second) for (key, first), (other, second) in pairs if key != other]
    if moved and all(vector_size(first) == vector_size(second) for first, second in moved):
        return True
    return any(_fits_in_two_orders(member) for _, member in space.items)
