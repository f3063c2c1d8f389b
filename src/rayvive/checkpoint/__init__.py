"""Reading a checkpoint as data. What lies above `loading` imports from here, not from a module inside."""

from rayvive.checkpoint.archives import opened
from rayvive.checkpoint.config.checks import acting_settings, unused_settings
from rayvive.checkpoint.config.merge import laid_over
from rayvive.checkpoint.config.saved_config import config_from_json
from rayvive.checkpoint.files import on_disk
from rayvive.checkpoint.hints import Hints, read_given_config
from rayvive.checkpoint.limits import Unreadable
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.checkpoint.saved import (
    FLAT_VECTOR,
    Named,
    SavedAgent,
    SavedFilter,
    SavedPolicy,
    WeightLayout,
    listed_name,
)
from rayvive.checkpoint.search import POLICY_STATE
from rayvive.checkpoint.weights import OPTIMIZER_KEY, refuse_non_finite

__all__ = [
    "FLAT_VECTOR",
    "OPTIMIZER_KEY",
    "POLICY_STATE",
    "Hints",
    "Named",
    "SavedAgent",
    "SavedFilter",
    "SavedPolicy",
    "Unreadable",
    "WeightLayout",
    "acting_settings",
    "config_from_json",
    "laid_over",
    "listed_name",
    "on_disk",
    "opened",
    "read_checkpoint",
    "read_given_config",
    "refuse_non_finite",
    "unused_settings",
]
