"""Which of a project's files stay out of its image."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from rayvive.errors import RayviveError
from rayvive.real_ray.projects.source import is_environment

# Left out wherever they are, also if they appear after the Dockerfile was written.
_ALWAYS_LEFT_OUT = """
    .git .hg .svn __pycache__ .venv .tox .ipynb_checkpoints .DS_Store .*_history
    .env .env.* *.env .envrc .netrc _netrc .git-credentials .pypirc .npmrc .condarc pip.conf pip.ini uv.toml
    .aws .azure .docker .gnupg .kaggle .kube .ssh .comet.config auth.toml kaggle.json
    credentials credentials.json secrets.json secrets.toml secrets.yaml secrets.yml
    *api_key *api_key.txt *apikey.txt wandb_key wandb_key.txt client_secret*.json
    id_rsa* id_ecdsa* id_ed25519* *.key *.p12 *.pem *.pfx
""".split()  # noqa: SIM905
_MAX_SCANNED_BYTES = 5 << 20
_ASSIGNED_KEY = rb"""["'\]\s]*[:=]["'\s]*(?=[\w/+-]*\d[A-Za-z])[\w/+-]{32,}(?![\w/+.(-])"""
_NO_PLACEHOLDER = rb"(?!(?i:guest|password|passwd|pass|pwd|secret|token)@)"
# Each pattern starts with fixed text, which makes the search many times faster than one of alternatives.
_SECRETS = {
    "a private key": [rb"-----BEGIN [A-Z ]*PRIVATE KEY-----"],
    "an access token": [
        rb"AKIA[0-9A-Z]{16}\b",
        rb"gh[pousr]_\w{36}\b",
        rb"github_pat_\w{60}",
        rb"glpat-[\w-]{20}",
        rb"hf_[A-Za-z]{34}\b",
        rb"xox[abp]-\d+-[\w-]{20}",
        rb"hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
        rb"""wandb[ .]login[ (]+(?:--relogin |key ?= ?)?["']?[0-9a-f]{40}\b""",
        *(
            name + _ASSIGNED_KEY
            for name in (b"api_?key", b"API_?KEY", b"access_key", b"ACCESS_KEY", b"token", b"TOKEN")
        ),
    ],
    "a URL with a password": [
        rb"://[\w.%+-]*:" + _NO_PLACEHOLDER + rb"\w[\w.%+!*~=-]*@\w",
        rb"git\+https://[\w-]{16,}@",
    ],
}
_INDEX = re.compile(
    rb"""(?x) (?:index-url|INDEX_URL|--find-links|\n[ \t-]*-[if]|==\S+[ ]+-[if]) [ ="']+ https?://
    | \[\[(?:source|tool\.poetry\.source|tool\.uv\.index)\]\] | \[package\.source\] | "pipfile-spec" """
)
# Code and data must reach the image, so only files that say what to install are searched for an index.
_SAYS_WHAT_TO_INSTALL = re.compile(
    r"(?i).*\.(txt|in|pip|ya?ml|toml|lock|cfg|sh|md|rst)|pipfile|.*dockerfile.*|setup\.py"
)


def private_files(root: Path, skip: Path) -> dict[Path, str]:
    """Find what else must stay out: environments, and files that hold a credential or an index's address.

    Returns:
        Each such path under `root`, save those under `skip`, with what it holds.
    """
    found: dict[Path, str] = {}
    for parent, folders, names in os.walk(root):
        here = Path(parent)
        environments = [
            name for name in folders if is_environment(here / name) and not is_always_excluded(name)
        ]
        found |= {here / name: "a Python environment" for name in environments}
        folders[:] = sorted(
            n for n in folders if not (is_always_excluded(n) or n in environments or here / n == skip)
        )
        for file in (here / name for name in sorted(names) if not is_always_excluded(name)):
            if secret := _secret_in(file):
                found[file] = secret
    return found


def is_always_excluded(name: str) -> bool:
    """Return whether a file or folder stays out by its name alone."""
    return any(fnmatchcase(name, pattern) for pattern in _ALWAYS_LEFT_OUT)


def _secret_in(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_SCANNED_BYTES:
        return None
    content = b"\n" + file.read_bytes().replace(b"\0", b"")  # which makes UTF-16 searchable
    if _SAYS_WHAT_TO_INSTALL.fullmatch(file.name) and _INDEX.search(content):
        return "the address of a package index"
    return next(
        (kind for kind, patterns in _SECRETS.items() if any(re.search(p, content) for p in patterns)), None
    )


def dockerignore(root: Path, prefix: str, private: list[Path]) -> str:
    """Return the ignore file of a context that has the project at `prefix`. Its own patterns hold too."""
    own = root / ".dockerignore"
    try:
        lines = [line.strip() for line in own.read_text("utf-8-sig").splitlines()] if own.is_file() else []
    except UnicodeDecodeError:
        raise RayviveError(f"{own}: it is not UTF-8, which Docker needs. Save it as UTF-8.") from None
    patterns = [
        re.sub(r"^(!?)\s*/?", rf"\1{prefix}", line) for line in lines if line and not line.startswith("#")
    ]
    patterns += [f"{prefix}**/{pattern}" for pattern in _ALWAYS_LEFT_OUT]
    patterns += [prefix + escape(path.relative_to(root).as_posix()) for path in private]
    return "\n".join([*patterns, ""])


def escape(path: str) -> str:
    """Return the ignore pattern that matches just this path."""
    pattern = re.sub(r"[*?\[\\]|^[!#]", lambda match: "\\" + match[0], path)
    # Docker trims each line, and the file is UTF-8, which a name need not be.
    return re.sub(r"^\s|\s\Z|[\n\r\udc80-\udcff]", "?", pattern)
