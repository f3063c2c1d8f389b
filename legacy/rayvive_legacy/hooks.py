"""Imported as Python starts, through a .pth file, so that scripts and Ray's workers need no change.

Nothing of Ray or TensorFlow is imported here. RAYVIVE_STOCK_RAY=1 leaves what Ray computes as it is.
"""

import os

from wrapt import register_post_import_hook

from rayvive_legacy import patches

register_post_import_hook(patches.limit_open_files, "ray")
register_post_import_hook(patches.pickle_lazy_modules, "ray.rllib")
if os.environ.get("RAYVIVE_STOCK_RAY") != "1":
    register_post_import_hook(patches.use_graph_mode, "ray.rllib.utils.framework")
    register_post_import_hook(patches.map_names, "ray.experimental.tf_utils")
    register_post_import_hook(patches.restore_completely, "ray.rllib.policy.tf_policy")
