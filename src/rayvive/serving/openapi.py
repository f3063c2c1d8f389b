"""Describing the server and an agent's spaces, as an OpenAPI document and as a page."""

from __future__ import annotations

import html
import json
from typing import Any

from rayvive._version import __version__
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.serving.protocol import MAX_BATCH_SIZE, has_memory
from rayvive.spaces import Box, Dict, Discrete, MultiBinary, Repeated, Space, Tuple

Schema = dict[str, Any]

_NUMBER: Schema = {"type": "number"}
_MEANINGS = {
    "obs": "The observation, as the environment gives it.",
    "state": "null to start an episode, and then the last reply's `state`.",
    "prev_action": "The last reply's `raw_action`, for a policy that reads the previous action.",
    "reward": "What the last action earned, for a policy that reads the previous reward.",
    "policy": "The policy's id, where the agent has several.",
    "explore": "Whether to sample the action. By default it is sampled only with a seed.",
    "seed": "The seed of this one request's sample.",
}
_REFUSALS = {
    "400": "The body is not JSON, or the Host header names another machine.",
    "401": "The token is missing or wrong.",
    "413": "The body is too large.",
    "422": "The request does not fit the policy.",
}


def openapi_document(agent: Agent, has_token: bool) -> Schema:
    """Return the OpenAPI 3.1 document of a server of `agent`."""
    health = {
        "summary": "Say that the server is up.",
        "security": [],
        "responses": {"200": {"description": "It is."}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "rayvive serve", "version": __version__},
        "paths": {
            "/act": {"post": _operation(agent, "Choose an action for one observation.", is_batch=False)},
            "/act/batch": {
                "post": _operation(agent, "Choose an action in each of several episodes.", is_batch=True)
            },
            "/health": {"get": health},
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if has_token else [],
    }


def page(agent: Agent, document: Schema) -> str:
    """Return a page that shows `document`. It loads no script, so that it also works offline."""
    specs = {name: agent.policy(name).spec for name in agent.acting_policy_ids}
    routes = [
        (f"{verb.upper()} {path}", each["summary"])
        for path, verbs in document["paths"].items()
        for verb, each in verbs.items()
    ]
    spaces = [(name, str(spec.observation_space), str(spec.action_space)) for name, spec in specs.items()]
    tables: list[list[tuple[str, ...]]] = [
        [("Route", "Purpose"), *routes],
        [("Policy", "Observations", "Actions"), *spaces],
        [("Request field", "Meaning"), *_MEANINGS.items()],
    ]
    return (
        "<!doctype html><meta charset=utf-8><title>rayvive serve</title><style>"
        "body{font-family:sans-serif;margin:2em}table{margin:1.5em 0}td{padding:.2em 2em .2em 0}"
        "tr:first-child{font-weight:bold}</style><h1>rayvive serve</h1>"
        + "".join(f"<table>{''.join(map(_table_row, rows))}</table>" for rows in tables)
        + '<details><summary><a href="openapi.json">openapi.json</a></summary>'
        f"<pre>{html.escape(json.dumps(document, indent=2))}</pre></details>"
    )


def _table_row(cells: tuple[str, ...]) -> str:
    return "<tr>" + "".join(f"<td>{html.escape(cell)}" for cell in cells)


def _operation(agent: Agent, summary: str, is_batch: bool) -> Schema:
    policies = {name: agent.policy(name) for name in agent.acting_policy_ids}
    requests = [
        _request(name, policy, len(agent.policy_ids) > 1, is_batch) for name, policy in policies.items()
    ]
    replies = [_reply(policy, is_batch) for policy in policies.values()]
    error = _json(_object({"error": {"type": "string"}}))
    return {
        "summary": summary,
        "requestBody": {"required": True, **_json({"anyOf": requests})},
        "responses": {
            "200": {"description": "The policy's step.", **_json({"anyOf": replies})},
            **{status: {"description": meaning, **error} for status, meaning in _REFUSALS.items()},
        },
    }


def _request(policy_id: str, policy: Policy, needs_id: bool, is_batch: bool) -> Schema:
    fields = {
        "obs": _of_space(policy.spec.observation_space),
        "state": _or_null(_state(policy)),
        "prev_action": _or_null(_of_space(policy.spec.action_space)),
        "reward": _or_null(_NUMBER),
    }
    if is_batch:
        fields = {
            name: _batch(each) if name == "obs" else _or_null(_batch(each)) for name, each in fields.items()
        }
    fields["policy"] = {"const": policy_id} if needs_id else _or_null({"const": policy_id})
    fields["explore"] = _or_null({"type": "boolean"})
    fields["seed"] = _or_null({"type": "integer", "minimum": 0, "maximum": 2**64 - 1})
    described = {name: {**schema, "description": _MEANINGS[name]} for name, schema in fields.items()}
    return {
        **_object(described),
        "required": ["obs"] + ["state"] * has_memory(policy) + ["policy"] * needs_id,
    }


def _reply(policy: Policy, is_batch: bool) -> Schema:
    action = _of_space(policy.spec.action_space)
    # JSON has no infinity, which a masked logit may be.
    logits = {"type": "array", "items": _or_null(_NUMBER)}
    fields = {
        "action": action,
        "raw_action": action,
        "logits": logits,
        "value": _or_null(_NUMBER),
        "state": _state(policy),
    }
    return _object({name: _or_null(_batch(each)) for name, each in fields.items()} if is_batch else fields)


def _of_space(space: Space) -> Schema:
    """A Box's bounds are only described: environments overstep them, and the policy acts all the same."""
    if isinstance(space, Tuple):
        return _tuple([_of_space(member) for member in space.spaces])
    if isinstance(space, Dict):
        return _object({str(key): _of_space(member) for key, member in space.items})
    if isinstance(space, Repeated):
        return {"type": "array", "items": _of_space(space.child), "maxItems": space.max_len}
    if isinstance(space, Box):
        return {**_array(space.shape, _NUMBER), "title": str(space)}
    if isinstance(space, MultiBinary):
        return _array(space.shape, _index(2))
    return _index(space.n) if isinstance(space, Discrete) else _tuple([_index(n) for n in space.nvec])


def _state(policy: Policy) -> Schema:
    return _tuple([_array(member.shape, _NUMBER) for member in policy.initial_state()])


def _index(count: int) -> Schema:
    return {"type": "integer", "minimum": 0, "maximum": count - 1}


def _array(shape: tuple[int, ...], schema: Schema) -> Schema:
    for length in reversed(shape):
        schema = {"type": "array", "items": schema, "minItems": length, "maxItems": length}
    return schema


def _tuple(members: list[Schema]) -> Schema:
    schema = {"type": "array", "minItems": len(members), "maxItems": len(members)}
    return {**schema, "prefixItems": members} if members else schema


def _batch(schema: Schema) -> Schema:
    return {"type": "array", "items": schema, "minItems": 1, "maxItems": MAX_BATCH_SIZE}


def _object(members: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
