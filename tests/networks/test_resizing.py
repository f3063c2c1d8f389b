"""The graph resizes a screen to the very bytes that OpenCV gave: see old_stack/record_resizing.py."""

import json
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from rayvive.graph.builder import GraphBuilder
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.pixels import add_pixel_preprocessing
from rayvive.graph.policy_spec import PixelPreprocessing

CHECKSUMS = json.loads(Path(__file__).with_name("resizing.json").read_text())
SCREEN = np.random.RandomState(0).randint(256, size=(1, 210 * 160 * 3)).astype(np.float32)


@pytest.mark.parametrize(("method", "dim"), [(m, int(dim)) for m, sums in CHECKSUMS.items() for dim in sums])
def test_a_screen_is_resized_as_opencv_did(method, dim):
    builder = GraphBuilder()
    rule = PixelPreprocessing(dim, grayscale=False, zero_mean=False, area=method == "area")
    pixels = add_pixel_preprocessing(builder, builder.input("screen", SCREEN.shape[1:]), rule, "float32")
    builder.output("pixels", pixels, (dim * dim * 3,))
    [scaled] = onnxruntime.InferenceSession(to_onnx(builder.graph())).run(None, {"screen": SCREEN})
    assert zlib.crc32(np.rint(scaled * 255).astype(np.uint8).tobytes()) == CHECKSUMS[method][str(dim)]
