"""Reads a checkpoint's files as plain data. No code in them is run."""

from rayvive.checkpoint.config.checks import (
    MODEL_SECTIONS,
    MODEL_SETTINGS,
    OWN_SETTINGS,
    TRAINER_SETTINGS,
    acting_settings,
    unused_settings,
)
from rayvive.checkpoint.config.merge import (
    ABSENT,
    KeyPath,
    differing_settings,
    is_rllib_config,
    merge_configs,
    policy_config,
    same_setting,
    setting_at,
)
from rayvive.checkpoint.config.saved_config import config_from_json
from rayvive.checkpoint.files import display_path, download, local_path, shown_location
from rayvive.checkpoint.hints import Hints, ScriptHints, read_given_config
from rayvive.checkpoint.limits import Unreadable
from rayvive.checkpoint.locations import is_uri, local_copy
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
from rayvive.checkpoint.trials import latest_checkpoints
from rayvive.checkpoint.weights import OPTIMIZER_KEY, check_finite_weights

__all__ = [
    "ABSENT",
    "FLAT_VECTOR",
    "MODEL_SECTIONS",
    "MODEL_SETTINGS",
    "OPTIMIZER_KEY",
    "OWN_SETTINGS",
    "POLICY_STATE",
    "TRAINER_SETTINGS",
    "Hints",
    "KeyPath",
    "Named",
    "SavedAgent",
    "SavedFilter",
    "SavedPolicy",
    "ScriptHints",
    "Unreadable",
    "WeightLayout",
    "acting_settings",
    "check_finite_weights",
    "config_from_json",
    "differing_settings",
    "display_path",
    "download",
    "is_rllib_config",
    "is_uri",
    "latest_checkpoints",
    "listed_name",
    "local_copy",
    "local_path",
    "merge_configs",
    "policy_config",
    "read_checkpoint",
    "read_given_config",
    "same_setting",
    "setting_at",
    "shown_location",
    "unused_settings",
]
