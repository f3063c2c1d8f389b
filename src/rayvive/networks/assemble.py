"""From a saved policy to its `PolicySpec`.

The files often leave the release and the algorithm open. Each that they allow is tried; those that do not fit
the weights drop out, and the rest must agree.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.consistency import check_consistency
from rayvive.graph.custom_model import ModelNotFound, ModelSource
from rayvive.graph.model import VALUE
from rayvive.graph.policy_spec import ObservationFilter, Origin, PolicySpec, Preprocessing
from rayvive.networks import custom, overcooked, requirements
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.context import Context, Network, where
from rayvive.networks.fingerprint import compute_the_same
from rayvive.networks.history import with_sampler
from rayvive.networks.layers import Framework
from rayvive.networks.settings import Consulted, Settings
from rayvive.networks.weights import WeightMismatch
from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.behaviour import Behaviour, candidates
from rayvive.releases.chosen import real_stack_advice
from rayvive.releases.dating import narrow_by_model
from rayvive.releases.versions import dotted
from rayvive.spaces import Box, MultiBinary

_CUSTOM_CODE = ("model.custom_model", "model.custom_preprocessor", "model.custom_action_dist")


@dataclass(frozen=True)
class _Built:
    context: Context
    spec: PolicySpec


def build_policy(
    saved: SavedPolicy, models: ModelSource | None, consulted: Consulted | None = None
) -> PolicySpec:
    """`consulted` is filled with the settings that decided it."""
    built = _build(saved, models)
    for note in built.context.notes + requirements.caveats(saved):
        warnings.warn(RayviveWarning(note), stacklevel=2)
    if consulted is not None:
        consulted.update(built.context.config.consulted)
        if any(built.context.config.consulted.get(key, (None,))[0] for key in _CUSTOM_CODE):
            consulted["model.*"] = None, True
    return built.spec


def describe(saved: SavedPolicy) -> Origin:
    """As much as the files tell, even of a policy that cannot be built."""
    with suppress(RayviveError):
        return _build(saved, None).spec.origin
    if saved.module:
        from rayvive.networks.new_stack import assemble as new_stack

        return new_stack.describe(saved, saved.module)
    network = None
    with suppress(RayviveError):
        saved = overcooked.with_config(saved)
        settings = Settings(saved.config, where(saved)).section("model")
        if known_class := overcooked.identify(saved, settings):
            network = overcooked.describe(known_class)
        elif name := custom.model_name(settings):
            network = f"custom model {name}"
    if not saved.weights:
        return Origin(str(saved.release), network=network)
    algorithms = candidate_algorithms(saved)
    algorithm = algorithms[0] if len(algorithms) == 1 else saved.algorithm
    return Origin(
        str(saved.release), algorithm, _framework(saved, Behaviour(saved.release.earliest)), network
    )


def _build(saved: SavedPolicy, models: ModelSource | None) -> _Built:
    if saved.module:
        from rayvive.networks.new_stack import assemble as new_stack

        return _Built(*new_stack.build(saved, saved.module, models))
    saved = overcooked.with_config(saved)
    requirements.check(saved, models)
    outcomes = list(_attempts(saved, models))
    if models is not None and _fits_no_built_in(saved, outcomes):
        with suppress(ModelNotFound):
            return _build(custom.with_unnamed_model(saved), models)
    built = [outcome for outcome in outcomes if isinstance(outcome, _Built)]
    if not built:
        raise _nearest_failure(saved, [error for error in outcomes if isinstance(error, RayviveError)])
    built = [each for each in built if not each.context.weights.is_doubtful] or built
    chosen = next((each for each in built if VALUE in each.spec.graph.outputs), built[0])
    for other in built:
        if other is not chosen and not compute_the_same(chosen.spec, other.spec):
            raise _ask_which(chosen.context, other.context)
    algorithms = " or ".join(dict.fromkeys(each.context.algorithm for each in built))
    spec = replace(chosen.spec, origin=replace(chosen.spec.origin, algorithm=algorithms))
    return _Built(chosen.context, spec)


def _attempts(saved: SavedPolicy, models: ModelSource | None) -> Iterator[_Built | RayviveError]:
    possible = narrow_by_model(saved.release, saved.config)
    if models is not None:
        models = custom.CaptureOnce(models, possible)
    algorithms = candidate_algorithms(saved)
    if not algorithms:
        raise RayviveError(
            f"{where(saved)} was trained with "
            f"{saved.algorithm or saved.policy_class or 'an unknown algorithm'}, which rayvive does not "
            f"reproduce. It knows {', '.join(REPRODUCED)}; if the network is that of one of these, pass "
            f"algorithm= (--algorithm NAME). {real_stack_advice(dotted(saved.release.latest))}"
        )
    for algorithm in algorithms:
        tried: list[Behaviour] = []
        for release in candidates(possible):
            if not all(earlier.differences(release) for earlier in tried):
                continue  # an earlier attempt took the same path
            tried.append(release)
            try:
                context = Context(saved, algorithm, release, _framework(saved, release), models)
                yield _Built(context, _build_as(context))
            except MissingDependency:
                raise
            except RayviveError as error:
                yield error


def _framework(saved: SavedPolicy, release: Behaviour) -> Framework:
    if saved.weight_layout == "named":  # TensorFlow's names are paths
        return "tf" if 2 * sum("/" in name for name in saved.weights) > len(saved.weights) else "torch"
    framework = saved.config.get("framework")
    if saved.weight_layout == "listed":
        return "tf"
    if not isinstance(framework, str):
        framework = "torch" if saved.config.get("use_pytorch") is True else release.default_framework
    return "torch" if framework == "torch" else "tf"


def _build_as(context: Context) -> PolicySpec:
    if context.framework == "torch" and not context.release.has_torch_catalog:
        raise context.refuse("torch under Ray 0.6")
    context.custom_preprocessor = custom.capture_part(context, "custom_preprocessor")
    family = importlib.import_module(f"rayvive.networks.algorithms.{REPRODUCED[context.algorithm].family}")
    network: Network = family.build(context)
    if (
        "custom_action_dist" in custom.parts_named(context.model_settings())
        and not network.action_rule.traced
    ):
        raise context.refuse(f"a custom action distribution under {context.algorithm}")
    context.weights.ignore(r"_curiosity_\w+\..*")  # an exploration module that torch hung on the model
    value = network.value.name if network.value else None
    graph = context.builder.step_graph(network.logits.name, network.logits.size, value, network.next_state)
    spec = PolicySpec(
        context.observation_space,
        context.action_space,
        with_sampler(context, context.weights.bind(graph), network.action_rule),
        context.preprocessing,
        _filter(context),
        network.action_rule,
        Origin(str(context.saved.release), context.algorithm, context.framework, network.description),
    )
    try:
        check_consistency(spec)
    except RayviveError as error:
        raise MissingInformation(f"{context.where}: {error}") from error
    return spec


def _filter(context: Context) -> ObservationFilter | None:
    saved = context.saved.filter
    if saved is None:
        return None
    space = context.observation_space
    is_as_given = context.preprocessing == Preprocessing()
    if saved.keeps_dtype and is_as_given and isinstance(space, Box | MultiBinary) and space.dtype.kind != "f":
        raise context.refuse(f"a MeanStdFilter whose result was cut back to the integers of {space}")
    mean = saved.mean if saved.demean else np.zeros_like(saved.mean)
    divisor = saved.std + saved.epsilon if saved.destd else np.ones_like(saved.std)
    return ObservationFilter(mean, divisor, saved.clip)


def _names_custom_model(saved: SavedPolicy) -> bool:
    return bool(custom.model_name(Settings(saved.config, where(saved)).section("model")))


def _fits_no_built_in(saved: SavedPolicy, outcomes: Sequence[_Built | RayviveError]) -> bool:
    """Whether the weights are those of a custom model that the config does not mention."""
    if saved.weight_layout != "named" or _names_custom_model(saved):
        return False
    return all(isinstance(outcome, WeightMismatch) and outcome.fit == 0 for outcome in outcomes)


def _nearest_failure(saved: SavedPolicy, errors: list[RayviveError]) -> RayviveError:
    """A request for something comes before a mismatch, which may only be the wrong release or algorithm."""
    mismatches = [error for error in errors if isinstance(error, WeightMismatch)]
    others = [error for error in errors if not isinstance(error, WeightMismatch)]
    if others and _names_custom_model(saved):
        return others[0]  # the likeliest algorithm's; another builds the class with other sizes
    if others:
        return max(others, key=lambda error: isinstance(error, MissingInformation))
    nearest = max(mismatches, key=lambda error: error.fit)
    if _fits_no_built_in(saved, errors):
        return ModelNotFound(
            f"{nearest} None of its weights fit a built-in network. If it had a custom model, pass the file "
            "that defines it as model_file= (--model-file FILE)."
        )
    return nearest


def _ask_which(first: Context, second: Context) -> MissingInformation:
    if first.algorithm != second.algorithm and first.release.version == second.release.version:
        return MissingInformation(
            f"{first.where} fits both {first.algorithm} and {second.algorithm}, which would act differently. "
            f"Pass the one that trained it, such as algorithm={first.algorithm!r} (--algorithm "
            f"{first.algorithm})."
        )
    reasons = "; ".join(fact.meaning for fact in first.release.differences(second.release))
    also = " Name its algorithm too, with algorithm= (--algorithm NAME)." * (
        first.algorithm != second.algorithm
    )
    return MissingInformation(
        f"{first.where} was saved by Ray {first.saved.release}, and it would act differently on "
        f"{first.release} and {second.release} (they differ in: {reasons}). Pass the release that saved it, "
        f"such as release='{second.release}' (--release {second.release}).{also}"
    )
