"""Which failures of Bazel are retried, and what the user is told of the others."""

import pytest
from rebuild.standin import recipe_module

diagnose = recipe_module("diagnose")

DEAD_SERVER = "Server terminated abruptly (error code: 14, error message: 'Socket closed'"
DOWNLOAD = (
    "java.io.IOException: Error downloading [https://a.invalid/upb.zip] to /w/external/upb/temp1/upb.zip: "
)


@pytest.mark.parametrize(
    ("log", "status", "kernel_killed"),
    [
        ("gcc: fatal error: Killed signal terminated program cc1plus", 1, None),
        ("g++: internal compiler error: Killed (program cc1plus)", 1, True),
        ("collect2: error: ld terminated with signal 9 [Killed]", 1, None),
        (DEAD_SERVER, 37, True),
        (DEAD_SERVER, 37, None),
        ("", 137, True),
    ],
)
def test_a_kill_for_memory_is_retried(log, status, kernel_killed):
    assert diagnose.diagnose(log, status, kernel_killed).status == diagnose.KILLED


@pytest.mark.parametrize(
    ("log", "kernel_killed", "status", "words"),
    [
        (
            'a.cc:1:2: error: no\n  puts("gcc: fatal error: Killed signal terminated program");',
            None,
            1,
            "a.cc:1:2",
        ),
        ("a.cc:1:2: error: no", True, 1, "not retried"),
        (DEAD_SERVER, False, 1, "not retried"),
        ("java.lang.OutOfMemoryError: Java heap space", False, 3, "--heap"),
        ("write: No space left on device", False, 3, "disk is full"),
        ("FATAL: Failed to open '/proc/self/exe' as a zip file: (error: 9)", None, 3, "native machine"),
        ("ERROR: Unrecognized option: --old_flag", None, 2, "option --old_flag"),
        (DOWNLOAD + "GET returned 404 Not Found", None, 2, "repository upb could not be downloaded"),
        (DOWNLOAD + "GET returned 404 Not Found", None, 2, "Get upb.zip elsewhere"),
        (DOWNLOAD + "Checksum was 12 but wanted 34", None, 2, "upb has the wrong hash"),
        (DOWNLOAD + "PKIX path building failed", None, 2, "SSL_CERT_FILE"),
        ("ld.gold: internal error in try_fix_erratum_843419_optimized", None, 1, "--no-fix-cortex-a53"),
        ("ld.gold: internal error in update_erratum_insn, at aarch64.cc", None, 1, "--no-fix-cortex-a53"),
        ("ld: multiple definition of `SDS_NOINIT'", None, 1, "GCC 9 or older"),
    ],
)
def test_nothing_else_is(log, kernel_killed, status, words):
    diagnosis = diagnose.diagnose(log, 1, kernel_killed)
    assert diagnosis.status == status
    assert words in diagnosis.message
