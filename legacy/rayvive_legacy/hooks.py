"""Imported as Python starts, through a .pth file, so that scripts and Ray's workers need no change.

Nothing of Ray or TensorFlow is imported here. RAYVIVE_STOCK_RAY=1 leaves what Ray computes as it is.
"""

import os

from wrapt import register_post_import_hook

from rayvive_legacy import loopback, patches

register_post_import_hook(patches.limit_open_files, "ray")
register_post_import_hook(patches.pickle_lazy_modules, "ray.rllib")
register_post_import_hook(loopback.patch_python_servers, "ray")
for package in ("ray", "ray._private"):
    register_post_import_hook(loopback.patch_node, f"{package}.node")
    register_post_import_hook(loopback.patch_services, f"{package}.services")
if os.environ.get("RAYVIVE_STOCK_RAY") != "1":
    register_post_import_hook(patches.use_graph_mode, "ray.rllib.utils.framework")
    register_post_import_hook(patches.restore_completely, "ray.rllib.policy.tf_policy")
    for package in ("ray.experimental", "ray.rllib.utils"):
        register_post_import_hook(patches.map_names, f"{package}.tf_utils")
if os.environ.get("RAYVIVE_TENSORFLOW_API") == "1":
    import rayvive_legacy.tensorflow1  # noqa: F401
