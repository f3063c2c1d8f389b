"""The limits on what is read. Each is far above real use; docs/limits.md lists them."""

from __future__ import annotations

from dataclasses import dataclass

MIB = 2**20

MAX_CHECKPOINT_BYTES = 4096 * MIB
MAX_PICKLED_CONFIG_BYTES = 256 * MIB
MAX_JSON_BYTES = 8 * MIB
MAX_YAML_BYTES = MIB // 4
MAX_INSTRUCTIONS = 3_000_000
MAX_CONFIG_INSTRUCTIONS = 1_000_000
MAX_VALUES = 1_000_000
MAX_NESTING = 64
MAX_POLICIES = 1_000
MAX_ID_LENGTH = 1_000
MAX_WEIGHTS = 20_000
MAX_SPACE_MEMBERS = 10_000
# Arrays may share bytes through a pickle's memo, but only so far.
ARRAY_EXPANSION = 4
ARRAY_SLACK_BYTES = 64 * MIB

MAX_ARCHIVE_MEMBERS = 50_000
MAX_ARCHIVE_BYTES = 16_384 * MIB
ARCHIVE_EXPANSION = 100
ARCHIVE_SLACK_BYTES = 256 * MIB

MAX_FOLDER_DEPTH = 16
MAX_FOLDER_ENTRIES = 200_000

COPY_AGAIN = "Copy the whole checkpoint again."
USE_REAL_RAY = "Run it on the real Ray that wrote it, which `rayvive stack` makes (docs/real-ray.md)."


class Unreadable(Exception):
    """Why some content cannot be used. `files.report_errors_for` adds the name of the file."""

    def __init__(self, cause: str, advice: str = "Copy or download it again from its source.") -> None:
        super().__init__(cause)
        self.advice = advice


class OverLimit(Unreadable):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}, which is over the limit", "No real agent needs that: check its source.")


@dataclass
class ReadBudget:
    """What is left to spend on one checkpoint or config, all its layers together."""

    instructions: int = MAX_INSTRUCTIONS
    values: int = MAX_VALUES
    array_bytes: int = ARRAY_SLACK_BYTES

    def admit_file(self, size: int) -> None:
        self.array_bytes += ARRAY_EXPANSION * size

    def spend_values(self, count: int) -> None:
        self.values -= count
        if self.values < 0:
            raise OverLimit(f"it expands to more than {MAX_VALUES:,} values")

    def spend_bytes(self, count: int) -> None:
        self.array_bytes -= count
        if self.array_bytes < 0:
            raise OverLimit(f"its arrays expand to more than {ARRAY_EXPANSION} times the size of the file")
