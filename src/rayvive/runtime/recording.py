"""Moved to `rayvive.cases`. This name goes once nothing imports it."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("rayvive.cases")
