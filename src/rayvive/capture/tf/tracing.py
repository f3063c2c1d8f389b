"""One step of a TensorFlow model as a graph."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from rayvive.capture.arguments import TENSORFLOW_VERSION
from rayvive.capture.failures import ModelFault, WeightsDoNotFit
from rayvive.capture.tf.building import Build, build
from rayvive.capture.tf.control_flow import unrolled
from rayvive.capture.tf.dialect import Dialect, needs_v1
from rayvive.capture.tf.export import export
from rayvive.capture.tf.internals import keras_bases_restored
from rayvive.capture.tf.weights import load_weights
from rayvive.capture.trace import Trace
from rayvive.capture.user_code import Namespace, left_as_found, namespaces_of, rebound
from rayvive.errors import RayviveWarning
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import Arrays

# Until this release, of February 2020, TensorFlow 1 was at least as likely as 2. From the other, 2 is needed.
_TF2_IS_USUAL = (0, 8, 2)
_TF2_IS_NEEDED = (2, 0, 0)
_SAY_WHICH = f'config={{"model": {{"{TENSORFLOW_VERSION}": %s}}}} (--config FILE)'


def trace(cls: type, request: ModelRequest, obs_dtype: str) -> Trace:
    if not tf.keras.Model.__module__.startswith("tf_keras"):
        advice = "Install the shim before anything imports TensorFlow, or set TF_USE_LEGACY_KERAS=1."
        raise ModelFault("TensorFlow was imported with Keras 3, which cannot run old models", advice)
    namespaces, stated = namespaces_of(cls), _stated_version(request)
    is_v1 = needs_v1(namespaces) if stated is None else stated == 1
    dialect = Dialect(namespaces, is_v1, was_eager=not request.weights_are_named)
    with keras_bases_restored():
        traced, sources, claimed = _fitting_build(cls, request, obs_dtype, dialect, may_switch=stated is None)
        if stated is None:
            _mention_doubt(cls, request, dialect, claimed)
        with dialect.spoken(), _own_shared_layers(cls, namespaces):
            untraced = build(cls, request, obs_dtype)
        load_weights(untraced, request)
    states = (traced.session.run(s) if tf.is_tensor(s) else s for s in traced.initial_state)
    initial_state = tuple(np.asarray(state, np.float32) for state in states)
    graph = export(traced, sources, request.weights)

    def reference(inputs: Arrays) -> Any:
        return untraced.session.run(
            untraced.outputs, {untraced.inputs[name]: x for name, x in inputs.items()}
        )

    return Trace(graph, claimed, initial_state, reference)


@contextmanager
def _own_shared_layers(cls: type, namespaces: list[Namespace]) -> Iterator[None]:
    """Policies shared layers through globals. A layer serves one graph, so each build gets new ones."""
    copies = {}
    for value in (value for namespace in namespaces for value in namespace.values()):
        if isinstance(value, tf.keras.layers.Layer) and not value.built:
            # Keras ties a layer to graph or eager mode. A user's own layer may have no config.
            with tf.Graph().as_default(), suppress(NotImplementedError, TypeError):
                copies[id(value)] = type(value).from_config(value.get_config())
    with left_as_found(cls, namespaces), rebound(namespaces, copies):
        yield


def _stated_version(request: ModelRequest) -> int | None:
    stated = request.model_config.get(TENSORFLOW_VERSION)
    major = str(stated).partition(".")[0]
    if stated is not None and major not in ("1", "2"):
        raise ModelFault(f"{TENSORFLOW_VERSION} is {stated!r}", f"Pass {_SAY_WHICH % '1 or 2'}.")
    return None if stated is None else int(major)


def _fitting_build(
    cls: type, request: ModelRequest, obs_dtype: str, dialect: Dialect, may_switch: bool
) -> tuple[Build, dict[str, str], frozenset[str]]:
    """Adjusts `dialect` where the way in which a build fails shows that another was meant."""
    try:
        with dialect.spoken(), _own_shared_layers(cls, dialect.namespaces), unrolled():
            traced = build(cls, request, obs_dtype)
        return traced, *load_weights(traced, request)
    except AttributeError as error:
        if dialect.has_dimension_objects or "has no attribute 'value'" not in str(error):
            raise
        dialect.has_dimension_objects = True
    except WeightsDoNotFit:
        if dialect.is_v1 or not may_switch or "reset_after" not in dialect.defaulted:
            raise
        dialect.is_v1 = True  # a GRU's bias has another shape there
    return _fitting_build(cls, request, obs_dtype, dialect, may_switch)


def _mention_doubt(cls: type, request: ModelRequest, dialect: Dialect, claimed: frozenset[str]) -> None:
    has_new_names = any(re.search(r"/(lstm|gru)_cell(_\d+)?/", name) for name in claimed)
    is_settled = dialect.is_v1 or "reset_after" in dialect.defaulted or has_new_names
    if not dialect.defaulted or is_settled or request.release >= _TF2_IS_NEEDED:
        return
    doubt = (
        "Keras's recurrent layers had hard-sigmoid gates on TensorFlow 1 and sigmoid ones on 2, and neither "
        "the file nor the checkpoint says which was installed"
    )
    if request.release < _TF2_IS_USUAL:
        raise ModelFault(doubt, f"Pass {_SAY_WHICH % '1 or 2'}.")
    message = (
        f"{cls.__name__} is taken to be trained on TensorFlow 2. {doubt}. If it was 1, pass {_SAY_WHICH % 1}."
    )
    warnings.warn(RayviveWarning(message), stacklevel=2)
