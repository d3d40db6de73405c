"""Operation metadata, from which the CLI commands and the MCP tools are generated.

An operation is described only by its wire name, signature and docstring. The fields of a pydantic
model parameter, such as a brief, are flattened into the operation's arguments.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from missiondeck.agents.results import serialize_result
from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.storage.retry import retry_while_unavailable

_OPERATION_ATTRIBUTE = "__operation__"


@dataclass(frozen=True)
class Operation:
    # The MCP action and, with `-` for `_`, the CLI command.
    name: str
    function: Callable[..., Awaitable[object]]
    # A read-only operation can run without an Agent identity.
    is_read_only: bool

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def positional_names(self) -> list[str]:
        """The arguments that the CLI takes without a flag."""
        return [
            parameter.name
            for parameter in self._parameters
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and not _is_model(parameter)
        ]

    @property
    def required_names(self) -> list[str]:
        return list(self.schema.get("required", ()))

    @property
    def optional_names(self) -> list[str]:
        return [name for name in self.schema["properties"] if name not in self.required_names]

    @cached_property
    def schema(self) -> JsonObject:
        """The JSON Schema of the arguments."""
        return self._arguments_model.model_json_schema()

    @property
    def usage(self) -> str:
        """A one-line signature, such as `start(work, seconds?)`."""
        names = [*self.required_names, *(f"{name}?" for name in self.optional_names)]
        return f"{self.name}({', '.join(names)})"

    async def invoke(self, agent: object, arguments: Mapping[str, object]) -> JsonObject:
        """Validate `arguments`, run the operation on `agent`, and return its result as JSON."""
        try:
            values = dict(self._arguments_model.model_validate(arguments))
            for parameter in filter(_is_model, self._parameters):
                fields = {name: values.pop(name) for name in parameter.annotation.model_fields}
                values[parameter.name] = parameter.annotation(**fields)
        except ValidationError as error:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"{format_validation_error(error)}. Usage: {self.usage}.",
            ) from error
        return serialize_result(await self.function(agent, **values))

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """The function's parameters, without `self`."""
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for parameter in self._parameters:
            if _is_model(parameter):
                for name, field in parameter.annotation.model_fields.items():
                    fields[name] = (field.annotation, field)
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[parameter.name] = (parameter.annotation, default)
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)


def expose_operation[Function: Callable[..., Awaitable[object]]](
    name: str, *, read_only: bool = False
) -> Callable[[Function], Function]:
    """Expose the decorated coroutine method to MCP and the CLI under the wire name `name`."""

    def attach_operation(function: Function) -> Function:
        setattr(function, _OPERATION_ATTRIBUTE, Operation(name, function, read_only))
        return function

    return attach_operation


def run_in_thread[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Coroutine[Any, Any, Result]]:
    """Wrap a blocking `function` as a coroutine that retries while the store is unavailable.

    A retry calls `function` again from the start. After it has sent a Command, `function` must
    therefore retry its remaining store accesses itself.
    """

    @wraps(function)
    async def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return await asyncio.to_thread(retry_while_unavailable, lambda: function(*args, **kwargs))

    return call_function


def list_operations(operations_class: type) -> list[Operation]:
    """Return the operations that `operations_class` itself defines, in definition order."""
    return [
        operation
        for member in vars(operations_class).values()
        if (operation := getattr(member, _OPERATION_ATTRIBUTE, None))
    ]


def _is_model(parameter: inspect.Parameter) -> bool:
    return inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, BaseModel)
