import hashlib
import sys
import zipfile

import pytest

from rayvive.real_ray.stacks import Plan
from rayvive.real_ray.stacks.catalogue import Wheel, this_machine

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


def write_wheel(folder, name, version, files, requires=()):
    details = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: rllib"]
    files = {
        **files,
        f"{details}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {each}" for each in requires), ""]),
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{details}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{details}/RECORD"])
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return Wheel(version, (hashlib.sha256(wheel.read_bytes()).hexdigest(),))


@pytest.fixture
def tiny_plan(tmp_path_factory, monkeypatch):
    """A portable stack of a few bytes, which the real uv installs from a folder and with no network."""
    home = tmp_path_factory.mktemp("tiny")
    wheels, recipe = home / "wheels", home / "recipe"
    wheels.mkdir()
    core = write_wheel(wheels, "ray", "2.2.0", CORE, ["gym>=0.21; extra == 'rllib'"])
    old = write_wheel(wheels, "ray", "0.8.5", OLD)
    write_wheel(wheels, "tensorflow", "2.10.1", {"tensorflow.py": "#" * 2**21})
    patches = recipe / "legacy" / "rayvive_legacy"
    patches.mkdir(parents=True)
    (patches / "hooks.py").write_text("")
    (patches / "portable.py").write_text("import sys\ndef adapt(v): sys.modules['ray'].__version__ = v")
    monkeypatch.setattr("rayvive.real_ray.stacks.install.recipe_root", lambda: recipe)
    (home / "uv.toml").write_text(f"no-index = true\nfind-links = ['{wheels}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(home / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("RAYVIVE_STACKS", str(home / "stacks"))
    python = "{}.{}".format(*sys.version_info)
    return Plan("0.8.5", ("tf",), this_machine(), (python,), ("tensorflow",), core, old, None, True)
