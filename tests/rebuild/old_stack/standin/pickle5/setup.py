from setuptools import Extension, setup

setup(
    name="pickle5",
    version="0",
    packages=["pickle5"],
    ext_modules=[Extension("pickle5._pickle", ["_pickle.c"])],
)
