"""Reads the output of a failed Bazel run, and prints the cause and the remedy.

usage: diagnose.py LOG STATUS KILLS_BEFORE KILLS_AFTER
Exits with the status that build_ray.sh should give, or with 75 if the run was killed for memory.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

FAILED, BAD_INPUT, MACHINE, KILLED = 1, 2, 3, 75


class Diagnosis(NamedTuple):
    status: int
    message: str


# Anchored, so that source code quoted in an ordinary error cannot match.
TOOL_KILLED = (
    r"^\S+: (fatal error: Killed signal terminated program|internal compiler error: Killed \(program)"
    r"|^collect2: (fatal )?error: ld terminated with signal 9"
    r"|^ERROR: .* failed:? \((Killed|Exit 137)\)"
)
SERVER_DIED = r"^Server terminated abruptly"

# Pattern, status, message. The first match wins; {0} is the pattern's group.
KNOWN_FAILURES = (
    (
        r"Failed to open '/proc/self/exe' as a zip file",
        MACHINE,
        "Bazel 3 cannot start under emulation. Build on a native machine of this architecture.",
    ),
    (
        r"No space left on device",
        MACHINE,
        "The disk is full. Free some space (in Docker: docker builder prune, or a larger virtual disk).",
    ),
    (
        r"java\.lang\.OutOfMemoryError|Bazel ran out of memory",
        MACHINE,
        "Bazel's own heap is too small, which fewer jobs would not cure. Give a larger --heap, in MB.",
    ),
    (
        r" has sha256=(\w+) but need sha256=",
        BAD_INPUT,
        "The downloaded Bazel has the hash {0}, not the pinned one. Check your proxy or mirror,"
        " or give a binary that you trust with --bazel FILE.",
    ),
    (
        r"could not download Bazel",
        MACHINE,
        "bazelisk could not download Bazel. Check the network, or fetch it yourself and give --bazel FILE.",
    ),
    (
        r"(?i)Unrecognized option: (\S+)|Unknown startup option: '([^']+)'",
        BAD_INPUT,
        "This Bazel does not know the option {0}. Remove it from your flags; if the tree's .bazelrc has it,"
        " add it to tree.drop_lines in a copy of the pins and give --pins.",
    ),
    (
        r"^override (\S+: \S+ lacks \S+)",
        BAD_INPUT,
        "The replacement for {0}. Give a copy that has the aarch64 case with --override NAME=FOLDER.",
    ),
    (
        r"Configurable attribute \"\w+\" doesn't match this configuration",
        FAILED,
        "A repository has no case for this architecture; Bazel names it above."
        " Give a copy that has one with --override NAME=FOLDER.",
    ),
    (
        r"try_fix_erratum_843419|update_erratum_insn",
        FAILED,
        "The gold linker crashed. Add --bazel-flag=--linkopt=-Wl,--no-fix-cortex-a53-843419"
        " and --bazel-flag=--host_linkopt=-Wl,--no-fix-cortex-a53-843419.",
    ),
    (
        r"multiple definition of .SDS_NOINIT",
        FAILED,
        "Redis does not link with GCC 10 or later. Use GCC 9 or older,"
        " or add --bazel-flag=--action_env=REDIS_CFLAGS=-fcommon.",
    ),
)


def _failed_download(log: str) -> Diagnosis | None:
    # Bazel saves each download as external/REPOSITORY/.../FILE.
    failure = re.search(r"Error downloading \[(.*?)\] to \S*/external/([^/\s]+)/\S*: (.*)", log)
    if not failure:
        return None
    urls, repository, reason = failure.groups()
    file = urls.split(", ")[0].rpartition("/")[2]
    supply = f"Get {file} elsewhere, put it in a folder, and give --distdir FOLDER."
    if "Checksum was" in reason:
        problem = f"has the wrong hash ({reason}). Do not change the pin to match an unknown file."
    elif "PKIX" in reason:
        problem = "comes from a server whose certificate is not trusted. Set SSL_CERT_FILE to your CA bundle."
    else:
        problem = f"could not be downloaded ({reason})."
    return Diagnosis(BAD_INPUT, f"The repository {repository} {problem}\nTried: {urls}\n{supply}")


def diagnose(log: str, status: int, kernel_killed: bool | None) -> Diagnosis:
    """`kernel_killed` says whether the kernel killed anything for memory during the run, if that is known."""
    # A crash ends the server with the same words as a kill, so there the kernel has the last word.
    bazel_killed = (status == 137 or re.search(SERVER_DIED, log, re.MULTILINE)) and kernel_killed is not False
    if bazel_killed or re.search(TOOL_KILLED, log, re.MULTILINE):
        return Diagnosis(KILLED, "The build was killed for lack of memory.")
    for pattern, exit_status, message in KNOWN_FAILURES:
        found = re.search(pattern, log, re.MULTILINE)
        if found:
            return Diagnosis(exit_status, message.format(*filter(None, found.groups())))
    first = re.search(r"^\S+:\d+:\d+: (fatal )?error: .*", log, re.MULTILINE) or re.search(
        r"^(ERROR|FATAL): .*", log, re.MULTILINE
    )
    return _failed_download(log) or Diagnosis(
        FAILED,
        f"Bazel failed with status {status}, and not for lack of memory, so it is not retried.\n"
        + (f"First error: {first[0][:400]}\n" if first else "")
        + "Mend it with --bazel-flag, --override or an edited tree (--source); finished work is cached.",
    )


def main(log: str, status: str, before: str, after: str) -> None:
    kernel_killed = int(after) > int(before) if before and after else None
    diagnosis = diagnose(Path(log).read_text(encoding="utf-8", errors="replace"), int(status), kernel_killed)
    print(diagnosis.message)
    sys.exit(diagnosis.status)


if __name__ == "__main__":
    main(*sys.argv[1:])
