"""Judge a wheel by the rules in audit_rules.json. Its files are read and never run, so any host will do.

A wheel of Ray, rebuilt or portable, must hold Ray's files. Any other gets only the general checks.
"""

from __future__ import annotations

import io
import json
import re
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from elftools.elf.elffile import ELFFile
from installer.records import parse_record_file
from installer.sources import WheelFile
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from rayvive.errors import RayviveError
from rayvive.real_ray.stacks.catalogue import PublishedWheel, published_wheels
from rayvive.real_ray.stacks.portable import describe_source
from rayvive.real_ray.wheels.wheel_file import Member, Wheel

MAGIC = b"\x7fELF"
# Elf64_Sym, of which only the name's offset and the section's index are needed.
_SYMBOL = struct.Struct("<I2xH16x")
_UNDEFINED_SECTION = 0


@dataclass(frozen=True)
class ElfFacts:
    """What the audit judges of one ELF file."""

    machine: str
    needed: tuple[str, ...]
    search_paths: tuple[str, ...]
    versions: frozenset[str]
    """The symbol versions that it asks for, such as GLIBC_2.17."""
    alignment: int
    """The largest page size under which its segments can be mapped."""
    defined: frozenset[str]
    undefined: frozenset[str]


def read_elf(content: bytes) -> ElfFacts:
    """Raises ValueError if the file is damaged."""
    try:
        return _read(ELFFile(io.BytesIO(content)), len(content))
    except Exception as error:  # pyelftools lets many kinds through on a damaged file
        raise ValueError(str(error) or type(error).__name__) from error


def _read(elf: Any, size: int) -> ElfFacts:
    segments = list(elf.iter_segments("PT_LOAD"))
    if any(segment["p_offset"] + segment["p_filesz"] > size for segment in segments):
        raise ValueError("it is cut short")
    tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
    versions = frozenset(
        version.name
        for section in elf.iter_sections("SHT_GNU_verneed")
        for _, needed in section.iter_versions()
        for version in needed
    )
    defined, undefined = _dynamic_symbols(elf)
    return ElfFacts(
        machine=str(elf["e_machine"]) if elf.elfclass == 64 else f"32-bit {elf['e_machine']}",
        needed=tuple(tag.needed for tag in tags if hasattr(tag, "needed")),
        search_paths=tuple(
            getattr(tag, kind) for tag in tags for kind in ("rpath", "runpath") if hasattr(tag, kind)
        ),
        versions=versions,
        alignment=min((_page_size_limit(segment) for segment in segments), default=0),
        defined=defined,
        undefined=undefined,
    )


def _page_size_limit(segment: Any) -> int:
    # A segment's address and its place in the file must agree modulo the page size, whatever it declares.
    distance: int = segment["p_vaddr"] - segment["p_offset"]
    declared: int = segment["p_align"]
    return min(declared, distance & -distance) if distance else declared


def _dynamic_symbols(elf: Any) -> tuple[frozenset[str], frozenset[str]]:
    # Unpacked here: pyelftools takes seconds over the tens of thousands in Ray's binaries.
    defined: set[str] = set()
    undefined: set[str] = set()
    if elf.elfclass == 64 and elf.little_endian:
        for table in elf.iter_sections("SHT_DYNSYM"):
            names = table.stringtable.data()
            for start, section in _SYMBOL.iter_unpack(table.data()):
                name = names[start : names.index(b"\0", start)].decode(errors="replace")
                (undefined if section == _UNDEFINED_SECTION else defined).add(name)
    return frozenset(defined), frozenset(undefined)


RULES: dict[str, Any] = json.loads(Path(__file__).with_name("audit_rules.json").read_text())
# The versions of libc's and libstdc++'s symbols that each manylinux tag allows, oldest tag first.
_POLICIES = json.loads((resources.files("auditwheel") / "policy/manylinux-policy.json").read_text())[1:]

Level = Literal["error", "warning"]
_LINUX_TAG = re.compile(r"(linux|manylinux\d+|manylinux_\d+_\d+)_(\w+)")
_MACOS_TAG = re.compile(r"macosx_\d+_\d+_(x86_64|arm64)")
_MACH_O = b"\xcf\xfa\xed\xfe"  # 64 bits, and followed by the CPU's type


@dataclass(frozen=True)
class Finding:
    """A broken rule. An error fails the audit, and a warning does not."""

    level: Level
    rule: str
    message: str


@dataclass(frozen=True)
class Report:
    """The audit of one wheel. `glibc` is the newest version that it needs."""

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
    """Return whether the wheel must hold Ray's files."""
    return wheel.name == RULES["distribution"] or wheel.build_record() is not None


def audit(wheel: Wheel) -> Report:
    """Check a wheel, and return all that was found.

    Raises:
        RayviveError: If it is a Ray that the rules do not describe.
    """
    if is_ray(wheel) and not wheel.is_portable and wheel.version.public != RULES["version"]:
        raise RayviveError(
            f"{wheel.path}: the rules describe Ray {RULES['version']}, not {wheel.version.public},"
            " unless it is portable. For another wheel, use: auditwheel show"
        )
    findings = [*_check_record(wheel), *_check_metadata(wheel)]
    if wheel.is_portable:
        findings += _check_portable(wheel)
    for_macos = {
        path: one for path, one in wheel.installed_files().items() if one.content.startswith(_MACH_O)
    }
    binaries: dict[str, ElfFacts] = {}
    for path, member in wheel.installed_files().items():
        if member.content.startswith(MAGIC):
            try:
                binaries[path] = read_elf(member.content)
            except ValueError as error:
                findings.append(Finding("error", "elf", f"{path} is damaged: {error}"))

    versions = {version for facts in binaries.values() for version in facts.versions}
    glibc = max((Version(name[6:]) for name in versions if re.fullmatch(r"GLIBC_[\d.]+", name)), default=None)
    for platform in sorted({tag.platform for tag in wheel.tags}) if binaries or is_ray(wheel) else ():
        if wheel.is_portable and (parts := _MACOS_TAG.fullmatch(platform)):
            findings += _check_for_macos(wheel, for_macos, parts[1])
            continue
        parts = _LINUX_TAG.fullmatch(platform)
        if not parts or parts[2] not in RULES["machines"]:
            known = " or ".join(RULES["machines"])
            findings.append(Finding("error", "tag", f"the tag {platform} is not Linux on {known}"))
            continue
        findings += _check_tag(parts[1], parts[2], versions, glibc)
        for path, facts in binaries.items():
            findings += _check_binary(path, facts, parts[2])
        if is_ray(wheel):
            findings += _check_ray_files(wheel, binaries, parts[2])

    unique = tuple(dict.fromkeys(findings))
    return Report(
        wheel.path.name,
        wheel.size,
        wheel.sha256,
        is_ray(wheel),
        len(binaries) + len(for_macos),
        str(glibc or "") or None,
        unique,
    )


def _check_record(wheel: Wheel) -> Iterator[Finding]:
    with WheelFile.open(wheel.path) as file:
        try:
            file.validate_record()
        except file.validation_error as error:
            for issue in getattr(error, "issues", [error]):
                yield Finding("error", "record", str(issue).removeprefix(f"In {wheel.path}, "))
        else:
            # An installer does not mind these.
            listed = {path for path, _, _ in parse_record_file(file.read_dist_info("RECORD").splitlines())}
            for path in sorted(listed - wheel.members.keys()):
                yield Finding("error", "record", f"{path} is in RECORD but not in the wheel")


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


def _check_portable(wheel: Wheel) -> Iterator[Finding]:
    """It must say what it is made from, be tagged as its core is, and carry its patches and notices."""
    named = (wheel.build_record() or {})["portable"]
    sources = {
        role: one for role in ("core", "libraries") for one in published_wheels() if _names(named, role, one)
    }
    if len(sources) < 2 or sources["libraries"].release != wheel.version.public:
        yield Finding("error", "sources", "its record does not name the pinned wheels of this release")
    elif wheel.tags != parse_tag(sources["core"].tag):
        yield Finding("error", "tag", f"its core is for {sources['core'].tag}, unlike the file's name")
    notices = (f"{wheel.stem}.dist-info/licenses/{name}" for name in ("LICENSE", "NOTICE"))
    for path in (*notices, "rayvive_legacy.pth", "rayvive_legacy/hooks.py", "rayvive_legacy/portable.py"):
        if path not in wheel.members:
            yield Finding("error", "missing", f"{path} is missing")


def _names(record: object, role: str, source: PublishedWheel) -> bool:
    return isinstance(record, dict) and record.get(role) == describe_source(source)


def _check_for_macos(wheel: Wheel, binaries: dict[str, Member], machine: str) -> Iterator[Finding]:
    files, rules = wheel.installed_files(), RULES["portable"]
    for path, member in files.items():
        cpu = int.from_bytes(member.content[4:8], "little")
        if member.content.startswith(MAGIC) or (path in binaries and cpu != RULES["macos_machines"][machine]):
            yield Finding("error", "machine", f"{path} is not for macOS on {machine}")
    for name in (*rules["programs"], *rules["libraries"], *rules["data_files"]):
        if (path := f"ray/{name}") not in (files if name in rules["data_files"] else binaries):
            yield Finding("error", "missing", f"{path} is missing")
        elif name in rules["programs"] and not files[path].executable:
            yield Finding("error", "executable", f"{path} has no execute bit")


def _check_tag(tag: str, machine: str, versions: set[str], glibc: Version | None) -> Iterator[Finding]:
    base = RULES["recipe_glibc"]
    if tag == "linux":
        if glibc and glibc > Version(base):
            yield Finding(
                "warning", "glibc", f"it needs glibc {glibc}; the recipe's own toolchain gives {base}"
            )
    elif beyond := _beyond(tag, machine, versions):
        level: Level = "error" if _beyond(RULES["on_every_system"], machine, versions) else "warning"
        yield Finding(level, "glibc", f"the tag {tag}_{machine} is untrue: it needs {', '.join(beyond)}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _beyond(tag: str, machine: str, versions: set[str]) -> list[str]:
    """For each library, the newest of these symbol versions that the tag does not allow."""
    minor = int(tag.rpartition("_")[2]) if "_" in tag else None
    for policy in _POLICIES:
        if tag in policy["aliases"] or (minor and int(policy["name"].rpartition("_")[2]) >= minor):
            allowed = policy["symbol_versions"].get(machine, {})
            named = (version.split("_", 1) for version in sorted(versions, key=_numbers) if "_" in version)
            newest = {kind: name for kind, name in named if name not in allowed.get(kind, [name])}
            return sorted(f"{kind}_{name}" for kind, name in newest.items())
    return []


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
    rules = RULES["portable"] if wheel.is_portable else RULES
    native: dict[str, str | None] = {f"{package}/{path}": None for path in rules["programs"]}
    for abi in sorted({tag.abi for tag in wheel.tags}):
        suffix = f"cpython-{abi.removeprefix('cp')}-{machine}-linux-gnu"
        native |= {f"{package}/{path.format(abi=suffix)}": name for path, name in rules["libraries"].items()}

    for path in (*native, *(f"{package}/{path}" for path in rules["data_files"])):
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
