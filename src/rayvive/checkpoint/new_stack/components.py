"""The files of one component: how it was constructed, and its state as a pickle, msgpack or torch archive."""

from __future__ import annotations

import io
import os
import struct
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import (
    foreign_pickle_error,
    read_bytes,
    read_head,
    read_pickle,
    report_errors_for,
)
from rayvive.checkpoint.limits import OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.pickles.arrays import is_tensor
from rayvive.checkpoint.pickles.parser import Call, Global, argument, entries, maker, mapping, name_of, parse
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import REPLAY_BUFFER, Named

CONSTRUCTOR_FILE = "class_and_ctor_args.pkl"
_LONGEST_MSGPACK_LIST = 2**16  # msgpack takes the memory for a list before it has read the members


@dataclass(frozen=True)
class Constructor:
    """A class and what it was called with, still as parsed trees."""

    made_by: Named
    arguments: tuple[Any, ...]
    keywords: dict[Any, Any]


def as_constructor(parts: Any) -> Constructor:
    """`parts` are the class, its arguments and its keywords."""
    match parts:
        case (Global() | Call() as made_by, [*arguments], keywords) if mapping(keywords) is not None:
            return Constructor(name_of(made_by), tuple(arguments), entries(keywords))
    raise Unreadable("it is damaged: it does not say how a class was constructed")


@dataclass
class ComponentReader:
    """Reads within one allowance, and remembers which `files`."""

    values: ValueReader
    files: list[Path] = field(default_factory=list)

    def constructor(self, folder: Path) -> Constructor:
        with report_errors_for(path := folder / CONSTRUCTOR_FILE):
            self.files.append(path)
            tree = read_pickle(path, limits.MAX_PICKLED_CONFIG_BYTES, self.values.budget)
            call = entries(tree).get("ctor_args_and_kwargs")
            if not isinstance(call, tuple | list):
                raise foreign_pickle_error(tree)
            return as_constructor((entries(tree).get("class"), *call[:3]))

    def state(self, path: Path) -> dict[Any, Any]:
        budget = self.values.budget
        with report_errors_for(path):
            self.files.append(path)
            if path.suffix == ".msgpack":
                tree = read_msgpack(path, budget)
            elif read_head(path).startswith(b"PK\x03\x04"):
                tree = _read_torch_archive(path, budget)
            else:  # also under the name .pt, from Ray 2.33 to 2.40
                tree = read_pickle(path, limits.MAX_CHECKPOINT_BYTES, budget, REPLAY_BUFFER)
            if mapping(tree) is None:
                raise foreign_pickle_error(tree)
            return entries(tree)


def state_file(folder: Path, stem: str) -> Path:
    """In the order in which RLlib looks."""
    paths = [folder / f"{stem}{suffix}" for suffix in (".msgpack", ".pkl", ".pt")]
    return next((path for path in paths if os.path.lexists(path)), paths[1])


def read_msgpack(path: Path, budget: ReadBudget) -> Any:
    """The tree that a pickle of the same state would give."""
    import msgpack

    def counted(container: Any) -> Any:
        budget.instructions -= 1 + len(container)
        if budget.instructions <= 0:
            raise OverLimit("it holds millions of values")
        return container

    def as_mapping(pairs: list[tuple[Any, Any]]) -> Any:
        fields = dict(pairs)
        if b"nd" not in counted(fields):
            return fields
        parts = fields.get(b"data"), fields.get(b"type"), fields.get(b"shape", ()), "C"
        return Call(Global("numpy", "_frombuffer"), parts)

    data = read_bytes(path, limits.MAX_CHECKPOINT_BYTES)
    budget.admit_file(len(data))
    try:
        return msgpack.unpackb(
            data,
            object_pairs_hook=as_mapping,
            list_hook=counted,
            ext_hook=lambda code, content: None,
            strict_map_key=False,
            max_array_len=_LONGEST_MSGPACK_LIST,
            max_map_len=limits.MAX_WEIGHTS,
        )
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise Unreadable("it is not whole msgpack: cut short or damaged") from error


def _read_torch_archive(path: Path, budget: ReadBudget) -> Any:
    """What `torch.save` writes: a pickle, and a member for the elements of each tensor."""
    data = read_bytes(path, limits.MAX_CHECKPOINT_BYTES)
    budget.admit_file(len(data))
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

            def content(name: str) -> bytes:
                if members[name].compress_type != zipfile.ZIP_STORED:  # torch compresses nothing
                    raise zipfile.BadZipFile
                budget.spend_bytes(members[name].file_size)
                return archive.read(members[name])

            tree = parse(content("data.pkl"), budget)
            for storage in (argument(node, 0) for node in entries(tree).values() if is_tensor(node)):
                match argument(storage, 0) if maker(storage) == "persistent_id" else None:
                    case (_, _, str(key), *_):
                        storage.state = content(f"data/{key}")
            return tree
    except (
        zipfile.BadZipFile,
        struct.error,
        LookupError,
        ValueError,
        EOFError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise Unreadable("it is not a whole archive of torch's: cut short or damaged") from error
