"""What Ray's sampler did between environment and network: leaving any of it out fails a recording."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from networks.saved_policies import saved_policy
from places import AGENTS, RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.checkpoint import connectors
from rayvive.networks.assemble import build_policy
from rayvive.spaces import Box

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")
