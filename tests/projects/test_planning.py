"""The choice of release and versions, with the real uv and an index of our own."""

import shutil
import subprocess
from datetime import date

import pytest
from packaging.specifiers import SpecifierSet
from places import AGENTS

from rayvive.errors import MissingDependency, MissingInformation
from rayvive.real_ray.projects.plan import Options, plan_project
from rayvive.real_ray.projects.project import read_project
from rayvive.real_ray.projects.release import choose_release, choose_stacks, read_checkpoints

X86, ARM = "py3-none-manylinux2014_x86_64", "py3-none-manylinux2014_aarch64"


@pytest.fixture
def plan(index, write_project):
    """Returns the versions and the report for arm64 Linux."""

    def plan(requirements, code="", machine="linux-aarch64", **options):
        root = write_project({"requirements.txt": f"ray[rllib]==0.8.5\n{requirements}", "train.py": code})
        [lock] = plan_project(root, Options(**options), [machine]).locks
        versions = {name: str(package.version) for name, package in lock.solution.items()}
        return versions, {change.package: (change.installed, change.reason) for change in lock.changes}

    return plan


def test_a_pin_is_kept_where_it_has_a_wheel_and_else_the_nearest_is_taken(index, plan):
    for version, tags in {"1.9.4": [X86], "1.9.5": [X86], "2.0.1": [X86, ARM], "2.6.0": [X86, ARM]}.items():
        index.add(f"pygame=={version}", source="compiles")
        for tag in tags:
            index.add(f"pygame=={version}", tag=tag)
    versions, changes = plan("pygame==1.9.5", machine="linux-x86_64")
    assert (versions["pygame"], changes) == ("1.9.5", {})
    versions, changes = plan("pygame==1.9.5")
    assert versions["pygame"] == "2.0.1"
    assert changes["pygame"][1].startswith("no wheel for linux-aarch64")


def test_no_requirement_lifts_what_the_stack_bounds(index, plan):
    index.add("gym==0.26.0")
    index.add("scipy==1.6.3", requires=["numpy<1.23"], tag=ARM)
    for version in ("1.8.0", "1.9.0"):
        index.add(f"scipy=={version}", requires=["numpy"], tag=ARM)
    index.add("scipy==1.13.0", requires=["numpy>=2"], tag=ARM)
    versions, changes = plan("gym>=0.26\nnumpy==1.18.0\nscipy==1.6.3")
    assert (versions["gym"], versions["numpy"], versions["scipy"]) == ("0.17.2", "1.23.0", "1.8.0")
    assert changes["gym"] == ("0.17.2", "the stack needs gym<0.22")


def test_unpinned_packages_and_their_dependencies_stay_in_the_projects_time(index, plan):
    for version, day in {"1": "2019-01-01", "2": "2020-08-01", "3": "2022-01-01"}.items():
        index.add(f"flask=={version}", day, requires=["werkzeug"])
        index.add(f"werkzeug=={version}", day)
    index.add("six==1", "2022-02-01")
    assert plan("flask")[0]["werkzeug"] == "2"
    assert plan("flask\nsix==1")[0]["flask"] == "3"
    assert plan("flask", day=date(2019, 6, 1))[0]["flask"] == "1"


def test_a_package_with_no_wheel_is_built_unless_its_build_fails(index, plan):
    index.add("gpustat==0.6", requires=["nvml"], source="builds")
    index.add("nvml==7", source="builds")
    index.add("maze==1.0", source="fails")
    index.add("maze==1.1", source="builds")
    versions, changes = plan("gpustat==0.6\nmaze==1.0")
    assert (versions["gpustat"], versions["nvml"]) == ("0.6", "7")
    assert changes == {"maze": ("1.1", "it does not build")}


def test_a_simulator_keeps_its_version_though_it_pins_an_old_numpy(index, plan):
    index.add("railway==2.2", requires=["numpy==1.18.0", "tensorflow-gpu==1.15"])
    index.add("railway==4.0")
    versions, changes = plan("railway==2.2")
    assert (versions["railway"], versions["numpy"]) == ("2.2", "1.23.0")
    assert "railway asks for" in changes["numpy"][1]
    assert "tensorflow-gpu" not in versions


def test_renamed_and_platform_bound_packages(index, plan):
    index.add("scikit-learn==0.23")
    index.add("appnope==0.1")
    listed = "sklearn\nappnope==0.1\npywin32==227\nmkl-service\nargparse\nwmi; os_name == 'nt'"
    versions, changes = plan(listed)
    assert versions["scikit-learn"] == "0.23"
    assert {name for name, (installed, _) in changes.items() if not installed} == {
        *("appnope", "pywin32", "mkl-service", "argparse")
    }
    assert "appnope" in plan(listed, machine="macos-aarch64")[0]


def test_an_imported_package_is_never_left_out_in_silence(index, plan):
    assert plan("lab-sim==1")[1] == {"lab-sim": (None, "the index has no such package")}
    with pytest.raises(
        MissingDependency, match=r"lab-sim: imported by train.py(.|\n)*--without lab-sim,smac"
    ):
        plan("lab-sim==1", "import lab_sim, smac")
    assert plan("lab-sim==1", "import lab_sim, smac", without=["lab-sim,smac"])[1] == {
        "lab-sim": (None, "--without")
    }


def test_a_known_import_is_added_and_an_unknown_one_is_not_guessed(index, plan):
    index.add("pyyaml==5")
    index.add("helpers==1")
    assert plan("", "import yaml")[1] == {"pyyaml": ("5", "imported by train.py")}
    with pytest.raises(MissingDependency, match=r"helpers: imported by train\.py; no file declares it"):
        plan("", "import helpers")
    assert plan("", "import helpers", with_packages=["helpers"])[0]["helpers"] == "1"


@pytest.mark.needs_tool("git")
def test_a_git_url_is_never_replaced_by_a_package_of_its_name(index, plan, tmp_path):
    index.add("flatland-rl==3")
    subprocess.run(["git", "init", "--quiet", tmp_path / "flatland"], check=True)
    line = f"git+{(tmp_path / 'flatland').as_uri()}@no-such-branch"
    with pytest.raises(MissingDependency, match=r"flatland: .*its URL cannot be fetched"):
        plan(line, "import flatland")
    assert plan(line, "import flatland", with_packages=["flatland-rl"])[0]["flatland-rl"] == "3"


def test_an_index_that_does_not_answer_is_named_without_its_password(index, plan):
    index.shutdown()
    index.server_close()
    with pytest.raises(MissingDependency, match=r"http://127\.0\.0\.1:\d+/simple/ray/: cannot be fetched"):
        plan("")


def release_of(root):
    return choose_release(read_project(root), read_checkpoints([root]))


def test_the_checkpoint_outranks_the_pin(index, write_project):
    root = write_project({"requirements.txt": "ray==1.5.2"})
    shutil.copytree(AGENTS / "ray085_ppo_default" / "agent", root / "agent")
    assert release_of(root) == ("0.8.5", "the checkpoint agent/checkpoint_1/checkpoint-1")
    plan = plan_project(root, Options())
    assert "The checkpoint wins" in plan.notes[0]
    [change] = plan.locks[0].changes
    assert (change.declared, change.installed) == ("ray==1.5.2", "0.8.5")


def test_instructions_settle_what_the_pins_leave_open(write_project):
    root = write_project({"requirements.txt": "ray>=1", "README.md": "pip install 'ray[rllib]==1.6.0'"})
    assert release_of(root) == ("1.6.0", "README.md")


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ("ray", "no checkpoint or pin"),
        ("ray>=1.2,<1.5", r"from 1\.2\.0 to 1\.4\.1"),
        ("ray==0.9.0.dev0", r"--release 0\.8\.7"),
    ],
)
def test_where_several_releases_remain_it_asks(write_project, pin, message):
    with pytest.raises(MissingInformation, match=message):
        release_of(write_project({"requirements.txt": pin}))


def test_a_file_for_another_release_is_set_aside(index, write_project):
    files = {
        "requirements.txt": "ray==0.8.5",
        "environment.yml": "dependencies:\n- pip: [ray==0.7.6, gone==1]",
    }
    plan = plan_project(write_project(files), Options())
    assert plan.locks[0].changes == []
    assert plan.notes == ["environment.yml was not used, since it is for ray==0.7.6."]


@pytest.mark.parametrize(
    ("code", "frameworks"),
    [
        ("import ray", ("tf",)),
        ("config = {'framework': 'torch'}", ("torch",)),
        ("import torch\nfrom ray.rllib.utils import try_import_tf", ("tf", "torch")),
    ],
)
def test_the_framework_comes_from_the_code_where_nothing_declares_one(index, write_project, code, frameworks):
    plan = plan_project(write_project({"train.py": code}), Options(release="0.8.5"))
    assert plan.locks[0].stack.frameworks == frameworks


def test_both_architectures_get_the_same_stack_and_tensorflow_1_code_gets_its_api():
    declared = {"tf": SpecifierSet("==1.15.0"), "torch": SpecifierSet("==1.10.1")}
    machines = ["linux-x86_64", "linux-aarch64"]
    choices = {"core": None, "python": None, "versions": {}, "metal": False}
    for stack in choose_stacks("1.4.0", declared, SpecifierSet("==3.9.*"), machines, **choices):
        assert (stack.core, stack.python, stack.tensorflow1_api) == ("portable", "3.9", True)
        assert stack.versions == {"tf": "2.10", "torch": "1.10"}


def test_the_source_archive_that_tensorflow_requires_is_not_ruled_out(index, plan):
    index.add("wrapt==1.12.1", source="compiles")
    index.add("wrapt==1.13.3", tag=ARM)
    index.add("framework==2.4", requires=["wrapt~=1.12.1"], tag=ARM)
    assert plan("framework==2.4")[0]["wrapt"] == "1.12.1"
    assert plan("wrapt==1.12.1")[0]["wrapt"] == "1.13.3"


def test_a_wheel_in_the_instructions_names_the_release(write_project):
    readme = "pip install -U https://wheels.invalid/ray-0.8.6-cp36-cp36m-manylinux1_x86_64.whl"
    assert release_of(write_project({"train.py": "", "README.md": readme})) == ("0.8.6", "README.md")


def test_requirements_that_setup_py_computes_are_not_missed_in_silence(index, write_project):
    root = write_project({"setup.py": "setup(install_requires=read('deps.list'))"})
    [note] = plan_project(root, Options(release="0.8.5")).notes
    assert note.startswith("setup.py computes its requirements")
