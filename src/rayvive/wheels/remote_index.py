"""An index that takes uploads. Credentials come from twine's variables and never touch a command line."""

from __future__ import annotations

import base64
import hashlib
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import requests

from rayvive.errors import RayviveError
from rayvive.outputs import signed, write_whole
from rayvive.wheels.docker_log import without_credentials
from rayvive.wheels.wheel_file import Wheel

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
