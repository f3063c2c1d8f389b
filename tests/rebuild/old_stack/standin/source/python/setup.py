import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "rayvive_standin"


class BuildWithBazel(build_ext):
    def run(self):
        subprocess.check_call(["../build.sh", "-p", sys.executable])
        for path in Path(PACKAGE).rglob("*"):
            target = self.build_lib / path
            if path.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)


class BinaryDistribution(Distribution):
    def has_ext_modules(self):
        return True


setup(
    name=PACKAGE,
    version="0.8.5",
    description="Rehearses rayvive's wheel pipeline. It is not Ray.",
    packages=[PACKAGE],
    install_requires=["msgpack<1", "numpy"],
    cmdclass={"build_ext": BuildWithBazel},
    distclass=BinaryDistribution,
)
