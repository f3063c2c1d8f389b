"""Every recorded case, and its agent, loaded once for each test process."""

import functools
import warnings

import pytest
from places import AGENTS, RECORDED, SHARED

from rayvive.real_ray.verify import find_cases, load_case_agent, read_case


def case_folders(shared=True):
    """The project's own cases, then those of the outside corpus that are not copies."""
    folders = {}
    for folder in find_cases([AGENTS, RECORDED, *([SHARED] if shared and SHARED.is_dir() else [])]):
        recorded = b"".join(file.read_bytes() for file in sorted(folder.glob("expected/*.npz")))
        if recorded:
            folders.setdefault(hash(recorded), folder)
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
        if case.model_file or not case.details.get("needs_model_file"):  # a corpus may lack an author's class
            params.append(pytest.param(folder, id=folder.name, marks=marks))
    if shared and not SHARED.is_dir():
        params.append(pytest.param(None, id="shared", marks=pytest.mark.skip("no outside corpus")))
    return params


@functools.cache
def load_case(folder):
    """The case and its agent."""
    case = read_case(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return case, load_case_agent(case)
