"""Which of a project's files stay out of its image."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from rayvive.real_ray.projects.source import is_environment

# Left out wherever they are, also if they appear after the Dockerfile was written.
ALWAYS_LEFT_OUT = (
    *(".git", ".hg", ".svn", "__pycache__", ".venv", ".tox", ".ipynb_checkpoints", ".DS_Store"),
    *(
        ".env",
        ".env.*",
        "*.env",
        ".envrc",
        ".netrc",
        "_netrc",
        ".git-credentials",
        ".pypirc",
        ".npmrc",
        ".condarc",
    ),
    *(".aws", ".azure", ".docker", ".gnupg", ".kaggle", ".kube", ".ssh", ".comet.config", ".*_history"),
    *("pip.conf", "pip.ini", "uv.toml", "auth.toml", "credentials", "credentials.json", "kaggle.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "id_rsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.key", "*.p12", "*.pem", "*.pfx"),
)
_MAX_SCANNED_BYTES = 5 << 20
_PLACEHOLDER = rb"(?![$<{%*\[]|(?i:password|passwd|pass|pwd|secret|token)@)"
_SECRETS = {
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY-----",
    "an access token": (
        rb"(?:AKIA[0-9A-Z]{16}|gh[pousr]_\w{36}|github_pat_\w{60,}|glpat-[\w-]{20}|xox[bp]-\d[\w-]{20,})\b"
    ),
    "a URL with a password": rb"://[^\s/:@'\"]*:"
    + _PLACEHOLDER
    + rb"[^\s/@'\"]+@\w|git\+https://[\w-]{16,}@",
    "the address of a package index": (
        rb"(?:-index-url|INDEX_URL|index-url|\n\s*(?:- )?(?:-i|-f|--find-links))[ =\"']+https?://"
        rb"|\[\[(?:source|tool\.poetry\.source|tool\.uv\.index)\]\]|\[package\.source\]|\"_meta\": \{"
    ),
}
# Code and data must reach the image, so only files that say what to install are searched for an index.
_SAYS_WHAT_TO_INSTALL = re.compile(
    r"(?i).*\.(txt|in|pip|ya?ml|toml|lock|cfg|sh|md|rst)|pipfile|.*dockerfile.*|setup\.py"
)


def private_files(root: Path, skip: Path) -> dict[Path, str]:
    """Find what else must stay out: environments, and files that hold a credential or an index's address.

    Returns:
        Each such path under `root`, save those under `skip`, with what it holds.
    """
    found = {}
    for parent, folders, names in os.walk(root):
        here = Path(parent)
        environments = [
            name for name in folders if is_environment(here / name) and not is_always_left_out(name)
        ]
        found |= {here / name: "a Python environment" for name in environments}
        folders[:] = sorted(
            n for n in folders if not (is_always_left_out(n) or n in environments or here / n == skip)
        )
        for file in (here / name for name in sorted(names) if not is_always_left_out(name)):
            if secret := _secret_in(file):
                found[file] = secret
    return found


def is_always_left_out(name: str) -> bool:
    """Return whether a file or folder stays out by its name alone."""
    return any(fnmatchcase(name, pattern) for pattern in ALWAYS_LEFT_OUT)


def _secret_in(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_SCANNED_BYTES:
        return None
    content = b"\n" + file.read_bytes().replace(b"\0", b"")  # which makes UTF-16 searchable
    kinds = list(_SECRETS) if _SAYS_WHAT_TO_INSTALL.fullmatch(file.name) else list(_SECRETS)[:-1]
    return next((kind for kind in kinds if re.search(_SECRETS[kind], content)), None)


def dockerignore(root: Path, prefix: str, private: list[Path]) -> str:
    """Return the ignore file of a context that has the project at `prefix`. Its own patterns hold too."""
    own = root / ".dockerignore"
    lines = [line.strip() for line in own.read_text("utf-8-sig").splitlines()] if own.is_file() else []
    patterns = [
        re.sub(r"^(!?)\s*/?", rf"\1{prefix}", line) for line in lines if line and not line.startswith("#")
    ]
    patterns += [f"{prefix}**/{pattern}" for pattern in ALWAYS_LEFT_OUT]
    patterns += [prefix + escape(path.relative_to(root).as_posix()) for path in private]
    return "\n".join([*patterns, ""])


def escape(path: str) -> str:
    """Return the ignore pattern that matches just this path."""
    return re.sub(r"[*?\[\\]|^[!#]", lambda match: "\\" + match[0], path).replace("\n", "?")
