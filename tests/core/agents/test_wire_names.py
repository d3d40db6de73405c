"""Tool, action, parameter and result names are released: a Python rename must not change them."""

import dataclasses
import inspect
import tomllib
import typing
from pathlib import Path

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import list_operations
from missiondeck.agents.results import get_result_key

RELEASED_NAMES = tomllib.loads(Path(__file__).with_name("wire_names.toml").read_text())


def format_result_keys(annotation):
    if not dataclasses.is_dataclass(annotation):
        return " | ".join(filter(None, map(format_result_keys, typing.get_args(annotation))))
    hints = typing.get_type_hints(annotation)
    keys = (
        get_result_key(field.name) + format_result_keys(hints[field.name])
        for field in dataclasses.fields(annotation)
    )
    return f"{{{', '.join(keys)}}}"


def describe_operation(operation):
    return {
        "readOnly": operation.is_read_only,
        "positional": operation.positional_names,
        "required": operation.required_names,
        "optional": operation.optional_names,
        "result": format_result_keys(inspect.signature(operation.function).return_annotation),
    }


def test_operations_have_their_released_names():
    actual = {
        tool: {
            operation.name: describe_operation(operation)
            for operation in list_operations(operations_class)
        }
        for tool, operations_class in OPERATIONS_BY_TOOL.items()
    }
    assert actual == RELEASED_NAMES


def test_each_action_is_an_agent_method_of_the_same_name():
    for operations_class in OPERATIONS_BY_TOOL.values():
        for operation in list_operations(operations_class):
            assert getattr(Agent, operation.name) is operation.function


def test_constructors_have_their_released_parameters():
    assert list(inspect.signature(Agent.login).parameters) == ["name", "where", "lazily"]
    assert list(inspect.signature(Agent.resume).parameters) == ["name", "where", "epoch"]
