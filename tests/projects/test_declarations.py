"""Each way in which a project declares its packages."""

import json

import pytest

from rayvive.errors import RayviveError
from rayvive.real_ray.projects.declarations import read_declaration
from rayvive.real_ray.projects.project import read_project

FREEZE = "# frozen\nray[rllib]==0.8.5\nPillow==7.1.2  # pictures\n"
WAYS = {
    "requirements.txt": FREEZE,
    "requirements/base.txt": FREEZE,
    "reqs-gpu.txt": "ray==0.8.5 \\\n --hash=sha256:00\n-f https://a.invalid\nPillow==7.1.2+cu111",
    "pip_freeze.txt": "Package Version\n------- -------\nray     0.8.5\nPillow  7.1.2\n",
    "conda-requirements.txt": "# platform: linux-64\nray=0.8.5=pypi_0\npillow=7.1.2=py37hb39fc2d_0\n",
    "setup.py": "RL = ['ray==0.8.5' if PY3 else 'ray']\nsetup(install_requires=RL + ['Pillow==7.1.2'])",
    "setup.cfg": "[options]\ninstall_requires =\n    # 100% pinned\n    ray==0.8.5\n    Pillow==7.1.2\n",
    "pyproject.toml": "[project]\nname = 'a'\ndependencies = ['ray[rllib]==0.8.5', 'Pillow==7.1.2']",
    "Pipfile": "[packages]\nray = { version = '==0.8.5', extras = ['rllib'] }\nPillow = '==7.1.2'",
    "environment.yml": "dependencies:\n  - conda-forge::pillow=7.1.2=py37_0\n  - pip:\n    - ray==0.8.5",
    "env-linux.yaml": "name: a\ndependencies:\n  - pillow 7.1.2\n  - pip:\n    - ray==0.8.5",
    "install/requirements.txt": FREEZE,
}


def versions(declarations, is_optional=False):
    return {
        one.name: str(one.requirement.url or one.requirement.specifier)
        for declaration in declarations
        for one in declaration.requirements
        if one.is_optional == is_optional
    }


@pytest.mark.parametrize("name", WAYS)
def test_each_way_gives_the_same_pins(write_project, name):
    project = read_project(write_project({name: WAYS[name]}))
    assert versions(project.declarations) == {"ray": "==0.8.5", "pillow": "==7.1.2"}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml"])
def test_a_file_from_another_system_reads_the_same(write_project, name, encoding, end):
    project = read_project(write_project({name: WAYS[name].replace("\n", end).encode(encoding)}))
    assert versions(project.declarations) == {"ray": "==0.8.5", "pillow": "==7.1.2"}


@pytest.mark.parametrize(
    ("line", "name", "version"),
    [
        ("numpy @ file:///tmp/build/80754af9/numpy_1603570489231/work", "numpy", ""),
        ("tensorflow_gpu==2.3.0", "tensorflow", "==2.3.0"),
        ("sklearn", "scikit-learn", ""),
        ("sklearn==0.0", "scikit-learn", ""),
        ("sklearn==0.24.1", "scikit-learn", "==0.24.1"),
        ("yaml=0.2.5=h7b6447c_0", "pyyaml", ""),
        ("torch==1.5.0+cu101 -f https://wheels.invalid/stable.html", "torch", "==1.5.0"),
        ("ray[rllib]==1.0.1.post1", "ray", "==1.0.1"),
        ("torch @ file:///gone/torch-1.7.0%2Bcu110-cp37-cp37m-linux_x86_64.whl", "torch", "==1.7.0"),
        ("python-debian==0.1.36ubuntu1", "python-debian", "==0.1.36"),
        ("-rotobuf==3.12.2\n-umpy==1.19.0\nWarning: cannot find svn location for a==1\nsix", "six", ""),
        ("gym>=0.17.*", "gym", ">=0.17"),
        ("https://wheels.invalid/ray-0.9.0.dev0-cp36-cp36m-manylinux1_x86_64.whl", "ray", "==0.9.0.dev0"),
        ("git+https://git.invalid/lab/my_sim.git@v1", "my-sim", "git+https://git.invalid/lab/my_sim.git@v1"),
        ("-e git+git@git.invalid:lab/x.git#egg=sim", "sim", "git+ssh://git@git.invalid/lab/x.git#egg=sim"),
    ],
)
def test_lines_as_people_leave_them(write_project, line, name, version):
    assert versions(read_project(write_project({"requirements.txt": line})).declarations) == {name: version}


def test_conda_versions_keep_their_meaning(write_project):
    text = """dependencies: [
        python=3.8.12, numpy=1.19, scipy=1.5.2, 'pandas >=1.0, <=1.2', pytorch=1.7.*, openssl=1.1.1l]"""
    declaration = read_declaration(write_project({"environment.yml": text}) / "environment.yml")
    assert str(declaration.python) == "==3.8.*"
    assert versions([declaration]) == {
        "numpy": "==1.19.*",
        "scipy": "==1.5.2",
        "pandas": "<=1.2,>=1.0",
        "torch": "==1.7.*",
        "openssl": "",
    }


def test_poetry_with_its_lock(write_project):
    pyproject = """
        [tool.poetry.dependencies]
        python = "^3.7"
        ray = { version = "~1.4", extras = ["rllib"] }
        tqdm = "^4.50"
        six = "*"
        wandb = { version = "0.10.0", optional = true }
    """
    lock = "[[package]]\nname = 'tqdm'\nversion = '4.61.0'"
    declarations = read_project(
        write_project({"pyproject.toml": pyproject, "poetry.lock": lock})
    ).declarations
    assert versions(declarations) == {"ray": "<1.5,>=1.4", "tqdm": "<5.0,>=4.50", "six": ""}
    assert versions(declarations, is_optional=True) == {"wandb": "==0.10.0", "tqdm": "==4.61.0"}


def test_included_files_and_constraints(write_project):
    files = {
        "requirements.txt": "-r more/base.txt\n-c pins.txt",
        "more/base.txt": "tqdm\n-r ../requirements.txt",
        "pins.txt": "tqdm==4.0",
    }
    declarations = read_project(write_project(files)).declarations
    assert versions(declarations) == {"tqdm": ""}
    assert versions(declarations, is_optional=True) == {"tqdm": "==4.0"}


def test_files_for_docs_tests_and_past_runs_are_not_read(write_project):
    stale = ("requirements-dev.txt", "docs/requirements.txt", "wandb/run-1/requirements.txt")
    root = write_project({**dict.fromkeys(stale, "ray==0.7.0"), "train.py": ""})
    assert read_project(root).declarations == []


def test_a_named_file_replaces_the_others(write_project):
    root = write_project({"requirements.txt": "six", "setup.py": "setup(name='lab')", "cpu.txt": "tqdm"})
    project = read_project(root, ["cpu.txt"])
    assert versions(project.declarations) == {"tqdm": ""}
    assert project.packages[0].name == "lab"


def test_a_named_file_gets_past_one_that_cannot_be_read(write_project):
    root = write_project({"requirements.txt": "not a requirement!", "cpu.txt": "tqdm"})
    assert versions(read_project(root, ["cpu.txt"]).declarations) == {"tqdm": ""}


def test_setup_py_is_never_run(write_project):
    text = "open(__file__ + '.ran', 'w')\nsetup(name='My Lab', version=find(), install_requires=read())"
    root = write_project({"setup.py": text})
    package = read_project(root).packages[0]
    assert (package.name, package.version) == ("my-lab", "0")
    assert [file.name for file in root.iterdir()] == ["setup.py"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "requirements.txt",
            "six\nthis is prose\n",
            r"requirements.txt, line 2: 'this is prose' is not a req",
        ),
        ("requirements.txt", "-r absent.txt", r"absent.txt: cannot be read"),
        ("environment.yml", "dependencies:\n  - [", r"environment.yml: cannot be read"),
        ("pyproject.toml", "[project", r"pyproject.toml: cannot be read"),
        ("setup.py", "print 'old'", r"setup.py: cannot be read"),
        ("notes.txt", "", "no Python project"),
    ],
)
def test_what_cannot_be_read_is_named(write_project, name, text, message):
    with pytest.raises(RayviveError, match=message):
        read_project(write_project({name: text}))


def test_imports_leave_out_python_and_the_project_itself(write_project):
    notebook = {"cells": [{"cell_type": "code", "source": ["%matplotlib inline\n", "import seaborn as sns"]}]}
    files = {
        "train.py": "import os, helpers, wandb\nfrom envs import maze\ntry:\n  import numba\nexcept: pass",
        "tools/helpers.py": "def plot():\n  import matplotlib.pyplot",
        "envs/maze.py": "from . import walls",
        "envs/gym.py": "import gym",
        "wandb/run-1/code/old.py": "import sacred",
        "tests/test_maze.py": "import pytest",
        "plots.ipynb": json.dumps(notebook),
        "venv/pyvenv.cfg": "",
        "venv/lib/x.py": "import anything",
    }
    imports = {one.module: one.is_optional for one in read_project(write_project(files)).imports}
    optional = dict.fromkeys(["numba", "sacred", "pytest", "seaborn"], True)
    assert imports == {"wandb": False, "matplotlib": False, "gym": False, **optional}


def test_a_project_inside_counts_only_if_it_is_used(write_project):
    files = {
        "train.py": "import ray, kitchen_py",
        "kitchen/setup.py": "setup(name='my-project', package_dir={'': 'src'}, install_requires=['tqdm'])",
        "kitchen/src/kitchen_py/__init__.py": "",
        "vendor/other/setup.py": "setup(install_requires=['six'])",
        "vendor/other/other/__init__.py": "import mujoco_py",
    }
    root = write_project(files)
    project = read_project(root)
    assert versions(project.declarations) == {"tqdm": ""}
    assert [package.name for package in project.packages] == ["my-project-project", "my-project"]
    assert project.packages[1].paths[0] == root / "kitchen" / "src"
    assert {one.module for one in project.imports} == {"ray"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "setup.py",
            "def main():\n  needs = ['six==1']\n  needs.append('tqdm')\n  setup(install_requires=needs)",
        ),
        ("setup.py", "needs = ['six==1']\nneeds.extend(['tqdm'])\nsetup(install_requires=needs)"),
        ("setup.cfg", "[options]\ninstall_requires = six==1; tqdm"),
    ],
)
def test_lists_as_setuptools_would_see_them(write_project, name, text):
    assert versions(read_project(write_project({name: text})).declarations) == {"six": "==1", "tqdm": ""}


def test_a_readme_gives_versions_where_no_file_does(write_project):
    readme = """`pip install ray==0.8.5 'tensorflow-gpu==1.15' \\
        gym[atari]==0.15.4 six==1`, or pip install six==2. We compared with torch==1.4."""
    root = write_project({"README.md": readme, "train.py": ""})
    assert versions(read_project(root).declarations, is_optional=True) == {
        "tensorflow": "==1.15",
        "gym": "==0.15.4",
    }
    write_project({"requirements.txt": "gym==0.17.2"})
    assert versions(read_project(root).declarations, is_optional=True) == {}
