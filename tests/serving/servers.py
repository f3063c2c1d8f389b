"""A real `rayvive serve` on loopback, and a client of it."""

import http.client
import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np


@contextmanager
def started(*arguments, **options):
    """Yields the process and its port."""
    command = [sys.executable, "-m", "rayvive", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving at"), line + process.stderr.read()
            yield process, int(line.rpartition(":")[2])
        finally:
            process.terminate()
            said = process.stderr.read()
            assert "Traceback" not in said and "ERROR" not in said, said


def as_json(value):
    return json.dumps(value, default=lambda array: np.asarray(array).tolist())


def call(port, path, body=None, **headers):
    """The status, and the reply's text."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    text = body if isinstance(body, str | bytes | None) else as_json(body)
    connection.request("GET" if body is None else "POST", path, text, headers)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer
