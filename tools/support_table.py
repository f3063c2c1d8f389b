#!/usr/bin/env python3
"""Rewrite the tables of docs/support.md from the recorded cases and from the table of stubs."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from rayvive import RayviveError, RayviveWarning
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.checkpoint.saved import SavedPolicy
from rayvive.graph.policy_spec import PolicySpec
from rayvive.networks.build import build_policy, policies_are_equivalent
from rayvive.real_ray.verify import read_case
from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.history import MODEL_DEFAULTS, as_version
from rayvive.spaces import Discrete
from rayvive.stubs.table import TABLE

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "support.md"
CASE_FOLDERS = (ROOT / "agents", ROOT / "tests" / "recorded")
MARKER = "<!-- tools/support_table.py writes the rest of this page. -->\n"

COLUMNS = {"tf": "TensorFlow graph", "eager": "TensorFlow eager", "torch": "torch"}
ALGORITHMS = tuple(
    name + kind
    for name, algorithm in REPRODUCED.items()
    if not algorithm.acts_as
    for kind in ((", continuous", ", discrete") if name == "SAC" else ("",))
)
HEADS = ("dueling", "distributional", "noisy")
NETWORKS = ("fully connected", "vision", "complex-input", "LSTM", "attention")
SWITCHES = ("free_log_std", "no_final_linear", "post_fcnet_hiddens")
ACTIVATION_KEYS = ("fcnet_activation", "conv_activation")


@dataclass(frozen=True)
class Recorded:
    """One policy of a case."""

    release: str
    column: str
    algorithm: str
    saved: SavedPolicy
    spec: PolicySpec

    def setting(self, key):
        """Return a setting of the `model` section, or its default."""
        return (self.saved.config.get("model") or {}).get(key, MODEL_DEFAULTS[key])

    def depends_on(self, key, other_value):
        """Return whether another value of a setting would change the policy. Releases ignored many."""
        model = {**(self.saved.config.get("model") or {}), key: other_value}
        try:
            other = build_policy(replace(self.saved, config={**self.saved.config, "model": model}), None)
        except RayviveError:
            return True
        return not policies_are_equivalent(self.spec, other)


def saved_policies(folders=CASE_FOLDERS):
    """Yield the details and the policy for each recorded built-in network of the old API stack."""
    for marker in sorted(path for folder in folders for path in folder.glob("*/case.json")):
        case = read_case(marker.parent)
        if case.model_file or "_new_" in marker.parent.name:
            continue
        spaces = {
            name: {policy_id: getattr(recording, name) for policy_id, recording in case.recordings.items()}
            for name in ("observation_space", "action_space")
        }
        known = {"release": case.details["ray"], "algorithm": case.details["algorithm"], **spaces}
        policies = read_checkpoint(
            case.agent_path, Hints(case.details.get("config_hint", {}), **known)
        ).policies
        yield from ((case.details, policies[policy_id]) for policy_id in case.recordings)


def recorded_policies():
    """Build and yield each recorded policy."""
    for details, saved in saved_policies():
        column = details["framework"] if details["framework"] in COLUMNS else "eager"
        yield Recorded(details["ray"], column, details["algorithm"], saved, build_policy(saved, None))


def algorithms(policy):
    """Yield the policy's row in the table of algorithms."""
    if policy.algorithm == "SAC":
        yield "SAC, discrete" if isinstance(policy.spec.action_space, Discrete) else "SAC, continuous"
    else:
        yield policy.algorithm


def heads(policy):
    """Return the policy's rows in the table of DQN's heads."""
    return (name for name in HEADS if name in policy.spec.origin.network)


def networks(policy):
    """Return the policy's rows in the table of networks."""
    return (name for name in NETWORKS if name in policy.spec.origin.network)


def settings(policy):
    """Yield the settings and preprocessing steps that the policy's recording checks."""
    for key in SWITCHES:
        if policy.setting(key) and policy.depends_on(key, MODEL_DEFAULTS[key]):
            yield f"`{key}`"
    if "vision" in networks(policy) and not policy.setting("conv_filters"):
        yield "default `conv_filters`"
    if policy.spec.preprocessing.pixels:
        yield "Atari screens"
    if policy.spec.preprocessing.ram_scaling:
        yield "Atari RAM"
    if policy.spec.filter:
        yield "`MeanStdFilter`"


def activations(policy):
    """Yield the activations that the policy's recording checks."""
    for key in ACTIVATION_KEYS:
        name = (policy.setting(key) or "linear").lower()
        if policy.depends_on(key, "relu" if name == "tanh" else "tanh"):
            yield f"`{name}`"


# Title: (the rows that a policy checks, the rows that lead the table in this order).
TABLES = {
    "Algorithms": (algorithms, ALGORITHMS),
    "Heads of DQN, Ape-X and R2D2": (heads, HEADS),
    "Networks": (networks, NETWORKS),
    "Settings and preprocessing": (settings, tuple(f"`{key}`" for key in SWITCHES)),
    "Activations": (activations, ()),
}


def coverage():
    """Return the releases that have a recording, by table, row and column."""
    found = {title: defaultdict(lambda: defaultdict(set)) for title in TABLES}
    with warnings.catch_warnings(action="ignore", category=RayviveWarning):
        for policy in recorded_policies():
            for title, (rows_of, _) in TABLES.items():
                for row in rows_of(policy):
                    found[title][row][policy.column].add(policy.release)
    return found


def spell_version(version):
    """Write a version as Ray's users say it: 0.8.0, but 1.3 for 1.3.0."""
    return ".".join(map(str, version if version[0] == 0 or version[2] else version[:2]))


def spell_releases(releases):
    """Write releases in order, for a table cell."""
    return ", ".join(map(spell_version, sorted(map(as_version, releases))))


def stub_table():
    """Return the lines of the table of stubs, with a row for each set of modules that serve the same
    names.
    """
    modules_of_name, names_in_modules = defaultdict(list), defaultdict(list)
    for module, names in sorted(TABLE.items()):
        for name in names if module.startswith("ray") else ():
            modules_of_name[f"`{name}`"].append(f"`{module.removeprefix('ray.rllib.')}`")
    for name, modules in sorted(modules_of_name.items()):
        names_in_modules[", ".join(modules)].append(name)
    rows = [f"| {', '.join(names)} | {modules} |" for modules, names in sorted(names_in_modules.items())]
    about = "Modules are under `ray.rllib`, unless they start with `ray`."
    return [
        "",
        "## Names that a model file can use",
        "",
        about,
        "",
        "| Names | Modules |",
        "|---|---|",
        *rows,
    ]


def page(found):
    """Return the page with its tables rewritten from `found`, the result of `coverage`."""
    lines = []
    for title, (_, leading) in TABLES.items():
        lines += ["", f"## {title}", "", f"| | {' | '.join(COLUMNS.values())} |", "|---|---|---|---|"]
        for row in [*leading, *sorted(found[title].keys() - set(leading), key=str.lower)]:
            cells = found[title].get(row, {})
            lines.append(f"| {row} | {' | '.join(spell_releases(cells.get(key, ())) for key in COLUMNS)} |")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join([*lines, *stub_table()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(coverage()))
