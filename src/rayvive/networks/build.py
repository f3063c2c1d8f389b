"""Build a saved policy into a `PolicySpec`.

The files often leave the release and the algorithm open. Each that they allow is tried. Those that do not fit
the weights drop out, and the rest must compute the same, or else the user is asked.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rayvive.checkpoint.limits import USE_REAL_RAY
from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingDependency, MissingInformation, NoWeights, RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelNotFound, ModelSource
from rayvive.graph.model import VALUE, Array, StepGraph
from rayvive.graph.policy_spec import Origin, PolicySpec, with_dict_order
from rayvive.graph.preprocessing import check_consistency
from rayvive.networks import custom, overcooked
from rayvive.networks.algorithms.identify import candidate_algorithms, unreproduced_algorithm
from rayvive.networks.algorithms.shared import MissingBounds
from rayvive.networks.context import (
    Context,
    Network,
    is_wrapped_atari,
    not_reproduced,
    required_spaces,
    where,
)
from rayvive.networks.layers import Framework
from rayvive.networks.new_stack import build as new_stack
from rayvive.networks.recurrent import add_connector_inputs
from rayvive.networks.settings import Consulted, Settings
from rayvive.networks.weights import WeightMismatch
from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.behaviour import Behaviour, candidates
from rayvive.releases.dating import is_too_old, narrow_by_model
from rayvive.releases.history import OLDEST, dotted, stack_advice

_KNOWN_FILTERS = ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")
_CUSTOM_CODE = ("model.custom_model", "model.custom_preprocessor", "model.custom_action_dist")


class AmbiguousCheckpoint(MissingInformation):
    """The weights fit the config and the spaces, but another setting is needed to tell how they act."""


@dataclass(frozen=True)
class _Built:
    context: Context
    spec: PolicySpec


def build_policy(
    saved: SavedPolicy, models: ModelSource | None, consulted: Consulted | None = None
) -> PolicySpec:
    """Build a saved policy.

    Args:
        saved: The policy as the files and hints give it.
        models: Where the user's own classes come from, if anywhere.
        consulted: Is filled with the settings that decided the result.

    Raises:
        MissingInformation: The files leave something open. Its `needs` say what to pass.
        RayviveError: The policy uses something that we do not reproduce.
    """
    built = _build(saved, models)
    for note in built.context.notes + _observation_warnings(saved):
        warnings.warn(RayviveWarning(note), stacklevel=2)
    if consulted is not None:
        consulted.update(built.context.config.consulted)
        if any(built.context.config.consulted.get(key, (None,))[0] for key in _CUSTOM_CODE):
            consulted["model.*"] = None, True
    return built.spec


def describe(saved: SavedPolicy) -> Origin:
    """Say as much as the files tell about a policy, even if it cannot be built."""
    with suppress(RayviveError):
        return _build(saved, None).spec.origin
    if saved.module:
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
        return Origin(str(saved.release), unreproduced_algorithm(saved), network=network)
    algorithms = candidate_algorithms(saved)
    algorithm = algorithms[0] if len(algorithms) == 1 else saved.algorithm or unreproduced_algorithm(saved)
    return Origin(
        str(saved.release), algorithm, _framework(saved, Behaviour(saved.release.earliest)), network
    )


def _build(saved: SavedPolicy, models: ModelSource | None) -> _Built:
    if saved.module:
        saved = new_stack.prepare(saved, saved.module)
    else:
        saved = overcooked.with_config(saved)
        _check_requirements(saved, models)
    outcomes = list(_attempts(saved, models))
    if models is not None and _fits_no_built_in(saved, outcomes):
        with suppress(ModelNotFound):
            return _build(custom.with_unnamed_model(saved), models)
    built = [outcome for outcome in outcomes if isinstance(outcome, _Built)]
    if not built:
        raise _most_useful_error(saved, [error for error in outcomes if isinstance(error, RayviveError)])
    built = [each for each in built if not each.context.weights.is_doubtful] or built
    if questions := [question for each in built for question in each.context.questions]:
        raise AmbiguousCheckpoint(str(error := _joined(questions)), needs=error.needs)
    chosen = next((each for each in built if VALUE in each.spec.graph.outputs), built[0])
    for other in built:
        if other is not chosen and not policies_are_equivalent(chosen.spec, other.spec):
            raise _ambiguity_error(chosen.context, other.context)
    algorithm = " or ".join(dict.fromkeys(each.context.algorithm for each in built))
    origin = Origin(str(saved.release), algorithm, chosen.context.framework)
    origin = new_stack.describe(saved, saved.module) if saved.module else origin
    origin = replace(origin, network=chosen.spec.origin.network)
    return _Built(chosen.context, replace(chosen.spec, origin=origin))


def _check_requirements(saved: SavedPolicy, models: ModelSource | None) -> None:
    """Refuse what we do not reproduce, and ask for everything that is missing in one error."""
    if algorithm := unreproduced_algorithm(saved):
        raise RayviveError(
            f"{where(saved)} was trained with {algorithm}, which rayvive does not reproduce. It knows "
            f"{', '.join(REPRODUCED)}; if the network is that of one of these, pass algorithm= (--algorithm "
            f"NAME). {stack_advice(dotted(saved.release.latest))}"
        )
    if saved.problem is not None:
        raise saved.problem
    if not saved.weights:
        kind = f"is a {saved.policy_class.name}, and " if saved.policy_class else ""
        raise NoWeights(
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
                "model, pass that as model_file= (--model-file FILE) too.",
                needs=["config"],
            )
        )
    name = custom.model_name(model)
    if name and not (overcooked.identify(saved, model) or (models is not None and models.provides(name))):
        missing.append(custom.ask_for_model_file(where(saved), name))
    if models is None:
        missing += [custom.ask_for_part(where(saved), model, key) for key in custom.custom_part_keys(model)]
    try:
        required_spaces(saved)
    except MissingInformation as error:
        missing.append(error)
    if missing:
        raise _joined(missing)


def _joined(questions: Sequence[MissingInformation]) -> MissingInformation:
    if len(questions) == 1:
        return questions[0]
    needs = dict.fromkeys(need for question in questions for need in question.needs)
    return MissingInformation("\n".join(dict.fromkeys(map(str, questions))), needs=needs)


def _observation_warnings(saved: SavedPolicy) -> list[str]:
    """Return warnings about what was done to observations outside the policy, which is left to the caller."""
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


def _attempts(saved: SavedPolicy, models: ModelSource | None) -> Iterator[_Built | RayviveError]:
    possible = saved.release if saved.module else narrow_by_model(saved.release, saved.config)
    if models is not None:
        models = custom.CachedSource(models, possible)
    # A module reads none of an algorithm's defaults, so any will do.
    for algorithm in ["PPO"] if saved.module else candidate_algorithms(saved):
        tried: list[Behaviour] = []
        outcomes: list[_Built | RayviveError] = []
        for release in candidates(possible):
            if not all(earlier.differences(release) for earlier in tried):
                continue  # an earlier attempt took the same path
            tried.append(release)
            try:
                context = Context(saved, algorithm, release, _framework(saved, release), models)
                outcomes.append(_Built(context, _assemble(context)))
            except MissingDependency:
                raise
            except RayviveError as error:
                outcomes.append(error)
        # A release that cannot be built without the bounds of the actions is not thereby ruled out.
        yield from [each for each in outcomes if isinstance(each, MissingBounds)] or outcomes


def _framework(saved: SavedPolicy, release: Behaviour) -> Framework:
    if saved.module:
        return "torch"
    if saved.weight_layout == "named":  # TensorFlow's names are paths
        return "tf" if 2 * sum("/" in name for name in saved.weights) > len(saved.weights) else "torch"
    framework = saved.config.get("framework")
    if saved.weight_layout == "listed":
        return "tf"
    if not isinstance(framework, str):
        framework = "torch" if saved.config.get("use_pytorch") is True else release.default_framework
    return "torch" if framework == "torch" else "tf"


def _assemble(context: Context) -> PolicySpec:
    module = context.saved.module
    network = new_stack.build_module(context, module) if module else _build_old_stack(context)
    value = network.value.name if network.value else None
    graph = context.builder.step_graph(network.logits.name, network.logits.size, value, network.next_state)
    spec = PolicySpec(
        context.observation_space,
        context.action_space,
        network.finish(context.weights.bind(graph)),
        context.preprocessing,
        context.filter,
        network.action_rule,
        Origin(network=network.description),
    )
    try:
        check_consistency(spec)
    except RayviveError as error:
        raise MissingInformation(f"{context.where}: {error}") from error
    try:
        return with_dict_order(spec, context.saved.observation_dicts)
    except MissingInformation as error:
        context.questions.append(MissingInformation(f"{context.where}: {error}", needs=error.needs))
        return spec
    except RayviveError as error:
        raise RayviveError(f"{context.where}: {error}") from error


def _build_old_stack(context: Context) -> Network:
    if context.framework == "torch" and not context.release.has_torch_catalog:
        raise context.refuse("torch under Ray 0.6")
    context.custom_preprocessor = custom.capture_part(context, "custom_preprocessor")
    network = build_network(context)
    if (
        "custom_action_dist" in custom.custom_part_keys(context.model_settings())
        and not network.action_rule.traced
    ):
        raise context.refuse(f"a custom action distribution under {context.algorithm}")
    context.weights.ignore(r"_curiosity_\w+\..*")  # an exploration module that torch hung on the model
    return replace(network, finish=partial(add_connector_inputs, context, network.action_rule))


def build_network(context: Context) -> Network:
    """Write the network of the context's algorithm, with the module that its record names."""
    family = importlib.import_module(f"rayvive.networks.algorithms.{REPRODUCED[context.algorithm].family}")
    network: Network = family.build(context)
    return network


def _names_custom_model(saved: SavedPolicy) -> bool:
    return bool(custom.model_name(Settings(saved.config, where(saved)).section("model")))


def _fits_no_built_in(saved: SavedPolicy, outcomes: Sequence[_Built | RayviveError]) -> bool:
    """Return whether the weights are those of a custom model that the config does not mention."""
    if saved.module or saved.weight_layout != "named" or _names_custom_model(saved):
        return False
    return all(isinstance(outcome, WeightMismatch) and outcome.fit == 0 for outcome in outcomes)


def _most_useful_error(saved: SavedPolicy, errors: list[RayviveError]) -> RayviveError:
    """Pick the error to report. A mismatch comes last, since it may only mean the wrong release."""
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


def _ambiguity_error(first: Context, second: Context) -> MissingInformation:
    if first.algorithm != second.algorithm and first.release.version == second.release.version:
        return AmbiguousCheckpoint(
            f"{first.where} fits both {first.algorithm} and {second.algorithm}, which would act differently. "
            f"Pass the one that trained it, such as algorithm={first.algorithm!r} (--algorithm "
            f"{first.algorithm}).",
            needs=["algorithm"],
        )
    reasons = "; ".join(fact.meaning for fact in first.release.differences(second.release))
    also = " Name its algorithm too, with algorithm= (--algorithm NAME)." * (
        first.algorithm != second.algorithm
    )
    return AmbiguousCheckpoint(
        f"{first.where} was saved by Ray {first.saved.release}, and it would act differently on "
        f"{first.release} and {second.release} (they differ in: {reasons}). Pass the release that saved it, "
        f"such as release='{second.release}' (--release {second.release}).{also}",
        needs=["release", "algorithm"] if also else ["release"],
    )


def policies_are_equivalent(first: PolicySpec, second: PolicySpec) -> bool:
    """Return whether two builds of a policy act alike.

    A value function that only one has is no difference.
    """
    rules = [replace(spec.action_rule, scaled_by_environment=False) for spec in (first, second)]
    if rules[0] != rules[1] or first.preprocessing != second.preprocessing:
        return False
    expressions: dict[Hashable, int] = {}
    ours, theirs = (_number_outputs(spec.graph, expressions) for spec in (first, second))
    if (VALUE in ours) != (VALUE in theirs):
        ours, theirs = (
            {name: n for name, n in outputs.items() if name != VALUE} for outputs in (ours, theirs)
        )
    return ours == theirs


def _number_outputs(graph: StepGraph, expressions: dict[Hashable, int]) -> dict[str, int]:
    """Number each output by its expression, so that equal computations get equal numbers."""

    def number(expression: Hashable) -> int:
        return expressions.setdefault(expression, len(expressions))

    numbers = {name: number(name) for name in ("", *graph.inputs)}
    numbers.update(
        {name: number(_content(array)) for name, array in {**graph.weights, **graph.constants}.items()}
    )
    for node in graph.nodes:
        attributes = tuple(
            (key, _content(np.asarray(value))) for key, value in sorted(node.attributes.items())
        )
        call = (node.op, tuple(numbers[name] for name in node.inputs), attributes)
        numbers.update({name: number((call, index)) for index, name in enumerate(node.outputs) if name})
    return {name: numbers[name] for name in graph.outputs}


def _content(array: Array) -> Hashable:
    return array.shape, array.dtype.str, hash(array.tobytes())
