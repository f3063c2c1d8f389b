"""Package indexes: one that takes uploads, and a folder of wheels with pip's pages under simple/.

Credentials come from twine's variables, and never touch a command line.
"""

from __future__ import annotations

import base64
import hashlib
import html
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import requests
from packaging.utils import canonicalize_name

from rayvive.errors import RayviveError
from rayvive.outputs import check_writable, signed, write_whole
from rayvive.real_ray.wheels.docker_log import without_credentials
from rayvive.real_ray.wheels.wheel_file import Wheel

TIMEOUT_SECONDS = 60
MOST_REDIRECTS = 5
_LOG_HEADING = "What twine said to rayvive publish:"
_HOW_TO_LOG_IN = "Set TWINE_USERNAME and TWINE_PASSWORD to an account that may upload."


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [value for name, value in attrs if tag == "a" and name == "href" and value]


def _checked(url: str, option: str) -> str:
    # Neither message repeats the address, which may hold a password.
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if "@" in url.partition("//")[2].partition("/")[0] or parts.query:
        raise RayviveError(f"{option} must hold no credentials and no query. {_HOW_TO_LOG_IN}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise RayviveError(f"{option} must be an http:// or https:// address. For a folder, give --folder.")
    return url


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url)[:2]


class RemoteIndex:
    """An index that twine uploads to at `upload_url`, and pip reads at `simple_url`."""

    def __init__(self, upload_url: str, simple_url: str | None) -> None:
        self.upload_url = _checked(upload_url, "--index-url")
        self.simple_url = _checked(simple_url or f"{upload_url.rstrip('/')}/simple", "--simple-url").rstrip(
            "/"
        )
        password = os.environ.get("TWINE_PASSWORD")
        self._login = (os.environ.get("TWINE_USERNAME", "__token__"), password) if password else None

    def published_hash(self, wheel: Wheel) -> str | None:
        """The SHA-256 of the index's file of that name, if it has one."""
        page = self._get(f"{self.simple_url}/{wheel.name}/")
        if page is None:
            return None
        for link in _Links(page.text).found:
            url, fragment = urldefrag(urljoin(page.url, link))
            if unquote(urlsplit(url).path).rpartition("/")[2] != wheel.path.name:
                continue
            if fragment.startswith("sha256="):
                return fragment.removeprefix("sha256=").lower()
            file = self._get(url)
            if file is None:
                raise RayviveError(f"{page.url} lists {wheel.path.name} with no SHA-256. Compare it by hand.")
            return hashlib.sha256(file.content).hexdigest()
        return None

    def _get(self, url: str) -> requests.Response | None:
        """None for what the index lacks. Some redirect that to a public index, which is not followed."""
        for _ in range(MOST_REDIRECTS):
            if _origin(url) != _origin(self.simple_url):
                return None
            try:
                answer = requests.get(
                    url,
                    auth=self._login,
                    headers={"Accept": "text/html"},
                    allow_redirects=False,
                    timeout=TIMEOUT_SECONDS,
                    verify=os.environ.get("TWINE_CERT") or True,
                )
            except requests.RequestException as error:
                cause = self._hidden(str(error))
                raise RayviveError(
                    f"{url}: no answer ({cause}). Check the address and the network."
                ) from error
            if not answer.is_redirect:
                break
            url = urljoin(url, answer.headers["Location"])
        if answer.status_code == 404:
            return None
        if answer.status_code != 200:
            remedy = _HOW_TO_LOG_IN if answer.status_code in (401, 403) else "Check --simple-url."
            raise RayviveError(f"{url}: the index answered {answer.status_code}. {remedy}")
        return answer

    def upload(self, wheel: Wheel, log: Path) -> None:
        command = [sys.executable, "-m", "twine", "--no-color", "upload", "--non-interactive", "--verbose"]
        command += ["--disable-progress-bar", "--repository-url", self.upload_url, str(wheel.path.absolute())]
        # So wide that twine never wraps a line, and with it a secret that a server has echoed.
        environment = {**os.environ, "COLUMNS": "10000"}
        twine = subprocess.run(command, env=environment, capture_output=True, errors="replace", check=False)
        if twine.returncode == 0:
            return
        lines = [
            line.rstrip() for line in self._hidden(twine.stdout + twine.stderr).splitlines() if line.strip()
        ]
        try:
            write_whole(log, "\n".join([_LOG_HEADING, *lines, ""]), signed(_LOG_HEADING.encode()))
            kept = f"The full log is {log}"
        except RayviveError:
            kept = "\n".join(lines)
        cause = " ".join(" ".join(lines[-2:]).split())[:400]
        raise RayviveError(
            f"{self.upload_url} did not take {wheel.path.name}: {cause}\n"
            f"{_HOW_TO_LOG_IN} The index must accept local versions and linux_* tags.\n{kept}"
        )

    def _hidden(self, text: str) -> str:
        if self._login:
            for secret in (base64.b64encode(":".join(self._login).encode()).decode(), self._login[1]):
                text = text.replace(secret, "***")
        return without_credentials(text)


_PAGE_START = "<!DOCTYPE html>\n<html><head><title>Wheels</title></head><body>\n"
_IS_OUR_PAGE = signed(_PAGE_START.encode())


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RayviveError(f"{path}: cannot be read ({error.strerror}). Choose another folder.") from error


def is_sums_file(path: Path) -> bool:
    """Whether every line would be kept."""
    return re.fullmatch(rb"([0-9a-f]{64}  [ -~]+\n)*", path.read_bytes()) is not None


def write_sums(folder: Path, hashes: dict[str, str]) -> None:
    """Add to SHA256SUMS, keeping the lines of files that were published earlier."""
    path = folder / "SHA256SUMS"
    lines = path.read_text().splitlines() if path.is_file() else []
    earlier = {name: sha256 for sha256, _, name in (line.partition("  ") for line in lines) if name}
    text = "".join(f"{sha256}  {name}\n" for name, sha256 in sorted((earlier | hashes).items()))
    write_whole(path, text, is_sums_file)


def check_pages(folder: Path, projects: Iterable[str]) -> None:
    """Raise if writing these projects' pages would replace one that is not ours."""
    for project in ("", *projects):
        check_writable(folder / "simple" / project / "index.html", _IS_OUR_PAGE)


def write_pages(folder: Path) -> None:
    """Write pip's pages for every wheel in the folder."""
    projects: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for wheel in sorted(folder.glob("*.whl")):
        link = f"../../{quote(wheel.name)}#sha256={sha256_of(wheel)}"
        projects[canonicalize_name(wheel.name.split("-")[0])].append((link, wheel.name))
    for project, links in projects.items():
        write_whole(folder / "simple" / project / "index.html", _page(links), _IS_OUR_PAGE)
    write_whole(
        folder / "simple/index.html",
        _page((f"{quote(project)}/", project) for project in projects),
        _IS_OUR_PAGE,
    )


def _page(links: Iterable[tuple[str, str]]) -> str:
    anchors = "".join(f'<a href="{html.escape(link)}">{html.escape(text)}</a><br>\n' for link, text in links)
    return f"{_PAGE_START}{anchors}</body></html>\n"
