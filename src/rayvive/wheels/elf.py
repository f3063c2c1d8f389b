"""The facts about one ELF file that the audit judges. They are read, never run, so any host will do."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass
from typing import Any

from elftools.elf.elffile import ELFFile

MAGIC = b"\x7fELF"
# Elf64_Sym, of which only the name's offset and the section's index are needed.
_SYMBOL = struct.Struct("<I2xH16x")
_UNDEFINED_SECTION = 0


@dataclass(frozen=True)
class ElfFacts:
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
