"""Writes the CA certificates that this machine trusts as a Java key store.

Bazel 3 brings a trust store from 2020, which knows neither newer roots nor a company's proxy, and no keytool.
usage: trust_store.py STORE PASSWORD      fails if this machine has no CA bundle
"""

from __future__ import annotations

import base64
import hashlib
import re
import ssl
import struct
import sys
from pathlib import Path

MAGIC, VERSION, TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
DIGEST_SALT = b"Mighty Aphrodite"  # fixed by the JKS format


def _text(value: str) -> bytes:
    return struct.pack(">H", len(value)) + value.encode()


def java_key_store(bundle: str, password: str) -> bytes:
    blocks = re.findall("-----BEGIN CERTIFICATE-----(.*?)-----END", bundle, re.DOTALL)
    store = struct.pack(">III", MAGIC, VERSION, len(blocks))
    for number, block in enumerate(blocks):
        certificate = base64.b64decode(block)
        store += struct.pack(">I", TRUSTED_CERTIFICATE) + _text(f"ca{number}") + struct.pack(">Q", 0)
        store += _text("X.509") + struct.pack(">I", len(certificate)) + certificate
    return store + hashlib.sha1(password.encode("utf-16-be") + DIGEST_SALT + store).digest()


def main(store: str, password: str) -> None:
    candidates = (ssl.get_default_verify_paths().cafile, "/etc/ssl/certs/ca-certificates.crt")
    bundle = next((Path(path) for path in candidates if path and Path(path).is_file()), None)
    if bundle is None:
        sys.exit(1)
    Path(store).write_bytes(java_key_store(bundle.read_text(encoding="latin-1"), password))


if __name__ == "__main__":
    main(*sys.argv[1:])
