#!/usr/bin/env python3
"""Rewrite the tables of docs/releases.md from rayvive.releases.behaviour."""

from pathlib import Path

from rayvive.releases import behaviour as releases
from rayvive.releases import history

PAGE = Path(__file__).resolve().parents[1] / "docs" / "releases.md"
MARKER = "<!-- tools/release_table.py writes the rest of this page. -->\n"


def spell_version(version):
    return ".".join(map(str, version if version[0] == 0 or version[2] else version[:2]))


def spell_value(value):
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) or "none"


def fact_row(fact):
    first, *later = sorted(fact.history.items())
    changes = [f"{spell_version(version)}: {spell_value(value)}" for version, value in later]
    return f"| {fact.meaning} | {spell_value(first[1])} | {'; '.join(changes) or 'none'} |"


def key_row(name, span):
    end = "" if span.gone == history.Span().gone else spell_version(span.gone)
    return f"| `{name}` | `{history.MODEL_DEFAULTS[name]!r}` | {spell_version(span.first)} | {end} |"


def page():
    introduction = PAGE.read_text().partition(MARKER)[0]
    lines = [
        "## Behaviour",
        "",
        "| Fact | In 0.7.0 | Changes |",
        "|---|---|---|",
        *map(fact_row, releases.facts()),
        "",
        "## Keys of the `model` section",
        "",
        "| Key | Default | From | Gone in |",
        "|---|---|---|---|",
        *(key_row(name, key) for name, key in history.MODEL_KEYS.items()),
        "",
        "## Default `conv_filters`",
        "",
        "| Image | Filters, kernel and stride of each layer |",
        "|---|---|",
        *(f"| {h}x{w} | `{filters}` |" for (h, w), filters in sorted(releases.DEFAULT_FILTERS.items())),
    ]
    return introduction + MARKER + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
