#!/usr/bin/env python3
"""Rewrite the tables of docs/releases.md from rayvive.releases, and find which values a recording proves."""

import runpy
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

from rayvive import RayviveError, RayviveWarning
from rayvive.networks.build import build_policy, policies_are_equivalent
from rayvive.releases import behaviour, history

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "releases.md"
MARKER = "<!-- tools/release_table.py writes the rest of this page. -->\n"
SUPPORT = runpy.run_path(str(ROOT / "tools" / "support_table.py"))
spell_version = SUPPORT["spell_version"]
CASE_FOLDERS = (*SUPPORT["CASE_FOLDERS"], ROOT / "tests" / "networks" / "refused")


def greedy_policy(saved):
    """Build a policy without its exploration, which recordings do not check. None if it is refused."""
    try:
        spec = build_policy(saved, None)
    except RayviveError:
        return None
    rule = replace(spec.action_rule, epsilon=0, noise_stddev=0, log_std_range=(0, 0))
    return replace(spec, action_rule=rule)


def proven():
    """Return each (fact, first release of a value) for which another value would fail a recording."""
    found, look_up = set(), behaviour.Fact.at
    for _, saved in SUPPORT["saved_policies"](CASE_FOLDERS):
        read = set()

        def noting(fact, version, read=read):
            read.add(fact)
            return look_up(fact, version)

        with mock.patch.object(behaviour.Fact, "at", noting):
            spec = greedy_policy(saved)
        for fact in read:
            start = max(version for version in fact.history if version <= saved.release.latest)
            for other in set(fact.history.values()) - {fact.history[start]}:
                if (fact, start) in found:
                    break
                with mock.patch.dict(fact.history, {start: other}):
                    changed = greedy_policy(saved)
                if (spec is None) != (changed is None) or (
                    spec and not policies_are_equivalent(spec, changed)
                ):
                    found.add((fact, start))
    return found


def spell_value(value):
    """Write a fact's value for a table cell."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) or "none"


def fact_row(fact, found):
    """Return a fact's table row. `found` holds the proven values."""
    first, *later = sorted(fact.history.items())
    changes = "; ".join(f"{spell_version(version)}: {spell_value(value)}" for version, value in later)
    unproven = [
        f"from {spell_version(v)}" if v != first[0] else "at first"
        for v in fact.history
        if (fact, v) not in found
    ]
    unproven = ["all"] if len(unproven) == len(fact.history) else unproven
    return f"| {fact.meaning} | {spell_value(first[1])} | {changes or 'none'} | {', '.join(unproven)} |"


def key_row(name, span):
    """Return the table row of a key of the `model` section."""
    end = "" if span.gone == history.Span().gone else spell_version(span.gone)
    return f"| `{name}` | `{history.MODEL_DEFAULTS[name]!r}` | {spell_version(span.first)} | {end} |"


def page():
    """Return the page with its tables rewritten."""
    with warnings.catch_warnings(action="ignore", category=RayviveWarning):
        found = proven()
    total = sum(len(fact.history) for fact in behaviour.facts())
    lines = [
        "## Behaviour",
        "",
        f"Recordings prove {len(found)} of these {total} values: with another, a recorded agent would act",
        "differently or be refused. The last column lists the rest. Only built-in networks are tried, so the",
        "facts about model files and scripts are all listed, though tests of those features read most.",
        "",
        "| Fact | At first | Changes | Unproven |",
        "|---|---|---|---|",
        *(fact_row(fact, found) for fact in behaviour.facts()),
        "",
        "## Keys of the `model` section",
        "",
        "A test compares these with every recorded release. A boundary between two of those is unproven.",
        "",
        "| Key | Default | From | Gone in |",
        "|---|---|---|---|",
        *(key_row(name, span) for name, span in history.MODEL_KEYS.items() if "initializer" not in name),
        "",
        "From 2.10 there are also twenty `*_initializer` keys, which do not change how an agent acts.",
        "",
        "## Default `conv_filters`",
        "",
        "These are unproven, except where [Support](support.md) shows a recording with the default.",
        "",
        "| Image | Filters, kernel and stride of each layer |",
        "|---|---|",
        *(f"| {h}x{w} | `{filters}` |" for (h, w), filters in sorted(behaviour.DEFAULT_FILTERS.items())),
        f"| 64x64, halved | `{behaviour.SMALLER_64X64_FILTERS}` |",
    ]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
