"""What must be known, and what must not have been used, before any network is tried."""

from __future__ import annotations

from rayvive.checkpoint.limits import USE_REAL_RAY
from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelSource
from rayvive.networks import custom, overcooked
from rayvive.networks.context import is_wrapped_atari, not_reproduced, required_spaces, where
from rayvive.networks.settings import Settings
from rayvive.releases.dating import is_too_old
from rayvive.releases.history import OLDEST
from rayvive.releases.versions import dotted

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
    if is_too_old(saved.release, saved.config):
        raise RayviveError(
            f"{where(saved)} was saved by a Ray older than {dotted(OLDEST)}, which rayvive does not "
            f"reproduce. {USE_REAL_RAY}"
        )
    config = Settings(saved.config, where(saved))
    model = config.section("model")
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
    if models is None:
        missing += [custom.ask_for_part(where(saved), model, key) for key in custom.parts_named(model)]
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
    if is_wrapped_atari(Settings(saved.config, where(saved))):
        notes.append(
            f"{where(saved)} saw its Atari game through RLlib's DeepMind wrappers. `rayvive evaluate` "
            "applies them; elsewhere, give it frames as they made them (docs/releases.md)."
        )
    return notes
