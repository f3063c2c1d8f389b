"""Write checksums of what OpenCV makes of a screen of noise. Run with an old stack's Python."""

import json
import zlib
from pathlib import Path

import cv2
import numpy as np

SCREEN = np.random.RandomState(0).randint(256, size=(210, 160, 3)).astype(np.uint8)
METHODS = {"bilinear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA}


def checksum(method, dim):
    image = SCREEN[25:-25]
    for side in [84] * (dim < 84) + [dim]:
        image = cv2.resize(image, (side, side), interpolation=METHODS[method])
    return zlib.crc32(image.tobytes())


sums = {
    method: {dim: checksum(method, dim) for dim in (21, 28, 42, 64, 80, 84, 96, 160)} for method in METHODS
}
Path(__file__).parents[1].joinpath("resizing.json").write_text(json.dumps(sums, indent=1) + "\n")
