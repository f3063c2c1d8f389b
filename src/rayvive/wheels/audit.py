"""Judges a wheel by the rules in audit_rules.json.

Ray's wheels, and all that build_ray.sh made, must hold Ray's files. Any other gets only the general checks.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name

from rayvive.errors import RayviveError
from rayvive.wheels.elf import MAGIC, ElfFacts, parse_version, read_elf
from rayvive.wheels.wheel_file import Wheel

RULES: dict[str, Any] = json.loads(Path(__file__).with_name("audit_rules.json").read_text())

_LINUX_TAG = re.compile(r"(linux|manylinux\d+|manylinux_(\d+)_(\d+))_(\w+)")


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    rule: str
    message: str


@dataclass(frozen=True)
class Report:
    wheel: str
    size: int
    sha256: str
    is_ray: bool
    native_files: int
    glibc: str | None
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": 1, "passed": not self.errors, **asdict(self)}


def is_ray(wheel: Wheel) -> bool:
    return wheel.name == RULES["distribution"] or wheel.build_record() is not None


def audit(wheel: Wheel) -> Report:
    if is_ray(wheel) and wheel.version.public != RULES["version"]:
        raise RayviveError(
            f"{wheel.path}: the rules describe Ray {RULES['version']}, not {wheel.version.public}."
            " For another release, use: auditwheel show"
        )
    findings = [*_check_record(wheel), *_check_metadata(wheel)]
    binaries: dict[str, ElfFacts] = {}
    for path, member in wheel.installed_files().items():
        if member.content.startswith(MAGIC):
            try:
                binaries[path] = read_elf(member.content)
            except ValueError as error:
                findings.append(Finding("error", "elf", f"{path} is damaged: {error}"))

    glibc = max((facts.glibc for facts in binaries.values()), default=())
    for platform in sorted({tag.platform for tag in wheel.tags}) if binaries or is_ray(wheel) else ():
        parts = _LINUX_TAG.fullmatch(platform)
        if not parts or parts[4] not in RULES["machines"]:
            known = " or ".join(RULES["machines"])
            findings.append(Finding("error", "tag", f"the tag {platform} is not Linux on {known}"))
            continue
        findings += _check_glibc(parts, glibc)
        for path, facts in binaries.items():
            findings += _check_binary(path, facts, parts[4])
        if is_ray(wheel):
            findings += _check_ray_files(wheel, binaries, parts[4])

    unique = tuple(dict.fromkeys(findings))
    return Report(
        wheel.path.name,
        wheel.size,
        wheel.sha256,
        is_ray(wheel),
        len(binaries),
        _dotted(glibc) or None,
        unique,
    )


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _check_record(wheel: Wheel) -> Iterator[Finding]:
    own_path = f"{wheel.stem}.dist-info/RECORD"
    try:
        lines = wheel.members[own_path].content.decode().splitlines()
        listed = {path: (digest, size) for path, digest, size in filter(None, csv.reader(lines))}
    except (KeyError, ValueError, csv.Error):
        yield Finding("error", "record", f"{own_path} is missing or unreadable")
        return
    for path in sorted(listed.keys() - wheel.members.keys()):
        yield Finding("error", "record", f"{path} is in RECORD but not in the wheel")
    for path, member in wheel.members.items():
        if path in (own_path, f"{own_path}.jws", f"{own_path}.p7s"):
            continue
        if path not in listed:
            yield Finding("error", "record", f"{path} is not in RECORD")
        elif not _matches(member.content, *listed[path]):
            yield Finding("error", "record", f"{path} differs from its hash or size in RECORD")


def _matches(content: bytes, digest: str, size: str) -> bool:
    algorithm, _, expected = digest.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512") or size not in ("", str(len(content))):
        return False
    return (
        base64.urlsafe_b64encode(hashlib.new(algorithm, content).digest()).rstrip(b"=") == expected.encode()
    )


def _check_metadata(wheel: Wheel) -> Iterator[Finding]:
    metadata = wheel.headers("METADATA")
    name, version = metadata.get("Name", ""), metadata.get("Version", "")
    if (canonicalize_name(name), version) != (wheel.name, str(wheel.version)):
        yield Finding("error", "metadata", f"METADATA says '{name} {version}', unlike the file's name")
    record = wheel.build_record()
    if record is not None and canonicalize_name(str(record.get("name"))) != wheel.name:
        yield Finding("error", "metadata", f"it was built as {record.get('name')}, not as {wheel.name}")

    def general(tag: object) -> str:
        return re.sub(r"manylinux(_\d+_)?\d+", "linux", str(tag))

    inner = wheel.headers("WHEEL").get_all("Tag", [])
    if set(map(general, inner)) != set(map(general, wheel.tags)):
        yield Finding("error", "tag", f"WHEEL says {', '.join(inner) or 'no tag'}, unlike the file's name")


def _check_glibc(tag: re.Match[str], needed: tuple[int, ...]) -> Iterator[Finding]:
    levels = RULES["glibc"]
    promised = f"{tag[2]}.{tag[3]}" if tag[2] else levels["tags"].get(tag[1])
    if promised is None and needed > parse_version(levels["recipe_base"]):
        message = (
            f"it needs glibc {_dotted(needed)}; the recipe's own toolchain gives {levels['recipe_base']}"
        )
        yield Finding("warning", "glibc", message)
    elif promised is not None and needed > parse_version(promised):
        harmless = needed <= parse_version(levels["on_every_system"])
        message = f"the tag {tag[0]} is untrue: it promises glibc {promised}, but {_dotted(needed)} is needed"
        yield Finding("warning" if harmless else "error", "glibc", message)


def _check_binary(path: str, facts: ElfFacts, machine: str) -> Iterator[Finding]:
    if facts.machine != RULES["machines"][machine]:
        yield Finding("error", "machine", f"{path} is for {facts.machine}, but the tag says {machine}")
        return
    for library in facts.needed:
        if library not in RULES["system_libraries"]:
            yield Finding("error", "libraries", f"{path} needs {library}, which a plain system lacks")
    for folder in facts.search_paths:
        if not folder.startswith("$ORIGIN"):
            yield Finding("warning", "libraries", f"{path} looks for libraries in the builder's {folder}")
    for symbol in sorted(facts.undefined):
        if any(re.search(pattern, symbol) for pattern in RULES["never_undefined"]):
            message = f"{path} leaves {symbol} undefined: rules_boost had no case for {machine}"
            yield Finding("error", "symbols", message)
    unfit = [f"{size >> 10}K" for size in RULES["page_sizes"].get(machine, ()) if facts.alignment < size]
    if unfit:
        message = f"{path} cannot load with {' or '.join(unfit)} pages; link with -Wl,-z,max-page-size=65536"
        yield Finding("error", "alignment", message)


def _check_ray_files(wheel: Wheel, binaries: dict[str, ElfFacts], machine: str) -> Iterator[Finding]:
    files, package = wheel.installed_files(), wheel.name.replace("-", "_")
    native: dict[str, str | None] = {f"{package}/{path}": None for path in RULES["programs"]}
    for abi in sorted({tag.abi for tag in wheel.tags}):
        suffix = f"cpython-{abi.removeprefix('cp')}-{machine}-linux-gnu"
        native |= {f"{package}/{path.format(abi=suffix)}": name for path, name in RULES["libraries"].items()}

    for path in (*native, *(f"{package}/{path}" for path in RULES["data_files"])):
        if path not in files:
            yield Finding("error", "missing", f"{path} is missing")
    for path, entry_point in native.items():
        if path not in files:
            continue
        if not files[path].content.startswith(MAGIC):
            yield Finding("error", "elf", f"{path} is not an ELF file")
        if entry_point is None and not files[path].executable:
            yield Finding("error", "executable", f"{path} has no execute bit")
        if entry_point and path in binaries and entry_point not in binaries[path].defined:
            yield Finding("error", "symbols", f"{path} does not export {entry_point}")
        if machine in RULES["page_sizes"] and RULES["fixed_page_size_marker"].encode() in files[path].content:
            message = f"{path} has jemalloc, and will not start on pages larger than the builder's"
            yield Finding("warning", "alignment", message)
