import subprocess
import sys

SCRIPT = """
import sys
sys.modules["ray"] = sys.modules["torch"] = None
import rayvive.rllib
try:
    rayvive.rllib.to_rl_module
except rayvive.MissingDependency as error:
    print(error)
"""


def test_the_package_imports_and_names_the_extra():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert "pip install '.[rllib]'" in result.stdout
