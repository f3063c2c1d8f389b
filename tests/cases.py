"""Every recorded case, and its agent, loaded once for each test process."""

import functools
import warnings

import pytest
from places import AGENTS, RECORDED, SHARED

from rayvive.runtime.recording import read_case
from rayvive.smoke import load_case_agent


def case_folders(shared=True):
    """The project's own cases, then those of the corpus beside the checkout that are not copies."""
    roots = [AGENTS, RECORDED, *([SHARED / "generated", SHARED / "wild"] if shared else [])]
    folders = {}
    for root in roots:
        for marker in sorted(root.glob("*/case.json")):
            folders.setdefault(marker.parent.name, marker.parent)
    return list(folders.values())


def case_params(shared=True):
    """Parameters for a test of every case that loads. One process takes all the tests of a case."""
    params = []
    for folder in case_folders(shared):
        case = read_case(folder)
        marks = [pytest.mark.xdist_group(folder.name)]
        if case.model_file:
            is_torch = case.details["framework"] == "torch"
            marks.append(pytest.mark.needs("onnxscript" if is_torch else "tensorflow"))
        if not case.lacks_model_file:
            params.append(pytest.param(folder, id=folder.name, marks=marks))
    if shared and not SHARED.is_dir():
        params.append(pytest.param(None, id="shared", marks=pytest.mark.skip("../shared/agents is absent")))
    return params


@functools.cache
def load_case(folder):
    """The case and its agent."""
    case = read_case(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return case, load_case_agent(case)
