"""The loader that printed these logits on Ray 0.8.5 prints them in the shim image."""

import json

import pytest
from compat.running import OLD_STACK, assert_close, expected
from images.containers import native_image, run_python
from places import RECORDED

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker")]


def test_a_loader_shaped_like_overcooked_s():
    mounts = {"/scripts": OLD_STACK, "/case": RECORDED / "ray085_ppo_custom_conv_lstm"}
    command = ["-m", "rayvive", "run", "--config", '{"tensorflow_version": 2}']
    command += ["/scripts/kitchen_loader.py", "/case"]
    done = run_python(native_image("shim"), *command, mounts=mounts)
    assert_close(json.loads(done.stdout), expected("kitchen_loader"))
