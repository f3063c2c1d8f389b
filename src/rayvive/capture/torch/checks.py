"""A model's own sanity checks, such as `assert not torch.isnan(x).any()`.

They branch on data, which no trace can follow. But they cannot change an output, so the trace takes the way
that an ordinary run took.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType
from unittest.mock import patch

from torch import Tensor

from rayvive.capture.failures import is_users

_REPORTS = re.compile(r"print|breakpoint|.*\.(debug|info|warn|warning|error|critical|exit|set_trace)|exit")


class SanityChecks:
    def __init__(self) -> None:
        self._outcomes: dict[tuple[CodeType, int], bool] = {}

    @contextmanager
    def remembered(self) -> Iterator[None]:
        """Within this, each check goes the way that it went the first time."""
        decide = Tensor.__bool__

        def decide_once(tensor: Tensor) -> bool:
            frame = sys._getframe(1)
            if frame.f_lineno not in _lines_of_checks(frame.f_code):
                return decide(tensor)
            place = frame.f_code, frame.f_lasti
            if place not in self._outcomes:
                self._outcomes[place] = decide(tensor)
            return self._outcomes[place]

        with patch.object(Tensor, "__bool__", decide_once):
            yield


@cache
def _lines_of_checks(code: CodeType) -> frozenset[int]:
    if not is_users(code.co_filename):
        return frozenset()
    lines: set[int] = set()
    for node in ast.walk(ast.parse(Path(code.co_filename).read_bytes())):
        only_reports = isinstance(node, ast.If) and all(map(_is_report, node.body + node.orelse))
        if isinstance(node, ast.Assert | ast.If) and (only_reports or isinstance(node, ast.Assert)):
            lines.update(range(node.lineno, (node.test.end_lineno or node.lineno) + 1))
    return frozenset(lines)


def _is_report(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(function)):
            return bool(_REPORTS.fullmatch(ast.unparse(function)))
    return isinstance(statement, ast.Raise | ast.Import | ast.Pass)
