import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import RECORDED, ROOT

import rayvive
from rayvive.real_ray.verify import read_case, replay

PAGE = ROOT / "docs" / "custom-models.md"
CASE = RECORDED / "ray085_ppo_custom_conv_lstm"


@pytest.mark.needs("tensorflow")
def test_the_first_route_works_as_written(tmp_path):
    shutil.copytree(CASE, tmp_path, dirs_exist_ok=True)
    (command,) = re.findall(r"^rayvive convert .*", PAGE.read_text(), re.MULTILINE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert replay(rayvive.load(tmp_path / "converted").policy(), read_case(CASE).recordings["ppo"]).matches
