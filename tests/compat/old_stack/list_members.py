"""The public members of Trainer, Algorithm and Policy, read from the sources of installed releases.

Usage: list_members.py RAY_FOLDER...   (expected/members.json; it runs on today's Python)
"""

import ast
import json
import sys
from pathlib import Path

CLASSES = {
    "trainer": "tune/trainable tune/trainable/trainable rllib/agents/trainer rllib/algorithms/algorithm",
    "policy": "rllib/policy/policy rllib/policy/tf_policy rllib/policy/dynamic_tf_policy "
    "rllib/policy/dynamic_tf_policy_v2 rllib/policy/torch_policy rllib/policy/torch_policy_v2",
}


def members(source):
    for cls in ast.parse(source).body:
        if isinstance(cls, ast.ClassDef) and cls.name.endswith(
            ("Trainable", "Trainer", "Algorithm", "Policy", "V2")
        ):
            for method in (node for node in cls.body if isinstance(node, ast.FunctionDef)):
                yield method.name
                for node in ast.walk(method):
                    is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                    if is_stored and getattr(node.value, "id", None) == "self":
                        yield node.attr


found = {}
for kind, modules in CLASSES.items():
    files = [Path(folder, f"{module}.py") for folder in sys.argv[1:] for module in modules.split()]
    names = {name for file in files if file.is_file() for name in members(file.read_text())}
    found[kind] = sorted(name for name in names if not name.startswith("_"))
print(json.dumps(found))
