"""Every recorded algorithm and network, through the old trainers."""

from collections import defaultdict
from pathlib import Path

import pytest
from cases import case_folders
from compat.running import printed_json, rayvive_run
from places import shared_case

from rayvive.real_ray.verify import TOLERANCE, read_case

REPLAY = Path(__file__).with_name("replay_through_trainers.py")


def test_every_built_in_case_of_the_project():
    cases = [case for case in map(read_case, case_folders(shared=False)) if not case.model_file]
    outcomes = printed_json(rayvive_run(REPLAY, *(case.folder for case in cases)))

    undated = defaultdict(list)
    for case in cases:
        if "--release" in str(outcomes[case.folder.name]):
            undated[case.details["ray"]].append(case.folder)
    for release, folders in undated.items():
        outcomes |= printed_json(rayvive_run("--release", release, REPLAY, *folders))

    assert len(outcomes) == len(cases) > 0
    assert {
        name: result for name, result in outcomes.items() if isinstance(result, str) or result > TOLERANCE
    } == {}


@pytest.mark.needs("onnxscript")
def test_a_torch_model_that_the_script_registers():
    (error,) = printed_json(rayvive_run(REPLAY, shared_case("generated/ray085_torch_custom_lstm"))).values()
    assert error < TOLERANCE
