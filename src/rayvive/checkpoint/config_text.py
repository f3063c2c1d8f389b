"""Configs in JSON and YAML, as Tune writes them and as editors save them."""

from __future__ import annotations

import json
import re
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.limits import OverLimit, Unreadable
from rayvive.checkpoint.saved import Named

_MEND_IT = "Mend the file, or give another config."
_CLASS_REPR = re.compile(r"<class '(?:([\w.<>]{1,200})\.)?(\w{1,200})'>")
_FUNCTION_REPR = re.compile(r"<function (?:[\w.<>]{1,200}\.)?([\w<>]{1,200}) at 0x[0-9a-fA-F]+>")


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(_text(content))
    except RecursionError:
        raise OverLimit(f"it nests more than {limits.MAX_NESTING} deep") from None
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON, or is cut short ({error})", _MEND_IT) from None


def parse_yaml(content: bytes) -> Any:
    if len(content) > limits.MAX_YAML_BYTES:
        raise OverLimit(f"it is YAML of more than {limits.MAX_YAML_BYTES // 1024} KiB")
    import yaml

    class Loader(yaml.SafeLoader):
        """Also reads `1e-4` as a number, and Python's tags as inert values."""

    Loader.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)[eE][-+]?\d++$"),
        list("-+0123456789."),
    )
    Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_value)
    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        # Indentation copied from a web page is made of no-break spaces, which YAML reads as part of the key.
        loader = Loader(_text(content).replace("\xa0", " "))
        node = loader.get_single_node()
        # Merge keys copy what they refer to, so aliases are counted before anything is built.
        _expanded_size(node, {})
        return None if node is None else loader.construct_document(node)
    except RecursionError:
        raise OverLimit(f"it nests more than {limits.MAX_NESTING} deep") from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError, TypeError) as error:
        raise Unreadable(f"it is not valid YAML ({' '.join(str(error).split())[:300]})", _MEND_IT) from None


def with_names(value: Any) -> Any:
    """Tune writes classes and functions into params.json as their reprs; these become `Named`."""
    if isinstance(value, dict):
        return {key: with_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_names(item) for item in value]
    if isinstance(value, str) and value.startswith("<"):
        if match := _CLASS_REPR.fullmatch(value):
            return Named(match[1] or "", match[2])
        if match := _FUNCTION_REPR.fullmatch(value):
            return Named("", match[1])
    return value


def _text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), "replace")


def _python_value(loader: Any, kind: str, node: Any) -> Any:
    if kind == "tuple":
        return loader.construct_sequence(node, deep=True)
    module, _, name = kind.partition(":")[2].rpartition(".")
    return Named(module, name or kind)


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = node.value if isinstance(getattr(node, "value", None), list) else []
        nodes = [part for child in children for part in (child if isinstance(child, tuple) else [child])]
        sizes[id(node)] = 1 + sum([_expanded_size(child, sizes) for child in nodes])
        if sizes[id(node)] > limits.MAX_VALUES:
            raise OverLimit(f"its aliases expand to more than {limits.MAX_VALUES:,} values")
    return sizes[id(node)]
