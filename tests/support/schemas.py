"""Validators for the protocol's JSON Schemas, from the shared corpus."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from tests.support.programs import require_shared_path


@cache
def get_schema_validator(name):
    paths = require_shared_path("corpus/missionweave-0.1/schemas").glob("*.json")
    schemas = {path.name: json.loads(path.read_bytes()) for path in paths}
    registry = [Resource.from_contents(schema) for schema in schemas.values()] @ Registry()
    return Draft202012Validator(
        schemas[f"{name}.schema.json"],
        registry=registry,
        format_checker=Draft202012Validator.FORMAT_CHECKER,
    )
