"""The only uses of tf-keras's private modules. Checked on 2.18 and 2.22."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from tf_keras.src import backend
from tf_keras.src.layers.normalization.layer_normalization import LayerNormalization
from tf_keras.src.utils import generic_utils, version_utils

layer_name: Callable[[str], str] = generic_utils.to_snake_case


@contextmanager
def simple_keras_layers(rnn: Callable[..., Any]) -> Iterator[None]:
    """Recurrent layers loop through `rnn`, and layer normalisation does not pose as a batch normalisation."""
    with (
        patch.object(backend, "rnn", rnn),
        patch.object(LayerNormalization, "_fused_can_be_used", lambda *_: False),
    ):
        yield


@contextmanager
def keras_bases_restored() -> Iterator[None]:
    """In graph mode Keras rewrites the bases of its classes, which breaks a script's own eager models."""
    swap, calls = version_utils.swap_class, set()

    def noting(cls: type, v2_class: type, v1_class: type, use_v2: bool) -> Any:
        calls.add((cls, v2_class, v1_class))
        return swap(cls, v2_class, v1_class, use_v2)

    try:
        with patch.object(version_utils, "swap_class", noting):
            yield
    finally:
        for call in calls:
            swap(*call, version_utils.should_use_v2())
