import base64
import hashlib
import sys
import zipfile

import pytest
from packaging import tags

from rayvive.real_ray.stacks import Plan
from rayvive.real_ray.stacks.catalogue import PortableRay, PublishedWheel, this_machine

CORE = {
    "ray/__init__.py": "__version__ = '2.2.0'",
    "ray/rllib/__init__.py": "ORIGIN = 'core'",
    "ray/rllib/only_in_core.py": "",
    "ray/tune/__init__.py": "",
    "ray/serve/__init__.py": "",
}
OLD = {
    "ray/__init__.py": "",
    "ray/rllib/__init__.py": "ORIGIN = 'old'",
    "ray/tune/__init__.py": "",
}


def digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def write_wheel(folder, name, version, files):
    details = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{details}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [f"{path},sha256={digest(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{details}/RECORD"] = "".join([*record, f"{details}/RECORD,,\n"])
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    name = f"{name}-{version}-{next(tags.sys_tags())}.whl"
    return PublishedWheel(name, hashlib.sha256(wheel.read_bytes()).hexdigest())


@pytest.fixture
def tiny_plan(tmp_path_factory, monkeypatch):
    """A portable stack of a few bytes, which the real uv installs from a folder and with no network."""
    home = tmp_path_factory.mktemp("tiny")
    wheels, recipe = home / "wheels", home / "recipe"
    wheels.mkdir()
    core = write_wheel(wheels, "ray", "2.2.0", CORE)
    old = write_wheel(wheels, "ray", "0.8.5", OLD)
    write_wheel(wheels, "tensorflow", "2.10.1", {"tensorflow.py": "#" * 2**21})
    for version in ("1.23.5", "2.0.0"):
        write_wheel(wheels, "numpy", version, {"numpy.py": f"__version__ = '{version}'"})
    patches = recipe / "legacy" / "rayvive_legacy"
    patches.mkdir(parents=True)
    (recipe / "LICENSE").write_text("Apache License")
    (patches / "hooks.py").write_text("")
    (patches / "check.py").write_text("import ray.rllib")
    (patches / "portable.py").write_text("import sys\ndef adapt(v): sys.modules['ray'].__version__ = v")
    monkeypatch.setattr("rayvive.real_ray.stacks.portable.recipe_root", lambda: recipe)
    (home / "uv.toml").write_text(f"no-index = true\nfind-links = ['{wheels}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(home / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("RAYVIVE_STACKS", str(home / "stacks"))
    python = "{}.{}".format(*sys.version_info)
    ray = PortableRay(core, old, extras={"rllib": ("gym==0.17.2",)})
    versions, bounds = {"tf": "2.10"}, ("numpy<1.24",)
    return Plan(
        "0.8.5", this_machine(), versions, python, (python,), ("tensorflow",), (), bounds, portable=ray
    )
