"""`missiondeck.toml`: a project's defaults for `run`.

Agents can edit this file. It is read only before the owner signs, and names no agent command.
"""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from missiondeck.common.toml_file import TomlError, load_toml
from missiondeck.missions.briefs import CheckBrief, expand_command_lines
from missiondeck.missions.protocol.schema import format_schema_error
from missiondeck.missions.protocol.terms import CommandLine

PROJECT_FILE_NAME = "missiondeck.toml"


class ProjectDefaults(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    agent: str | None = None
    checks: list[CheckBrief] = []
    setup: CommandLine | None = None

    @field_validator("checks", mode="before")
    @classmethod
    def _expand_checks(cls, checks: object) -> object:
        return expand_command_lines([checks] if isinstance(checks, str) else checks)

    @field_validator("agent", "setup", mode="before")
    @classmethod
    def _convert_blank_to_none(cls, value: object) -> object:
        return None if isinstance(value, str) and not value.strip() else value


def load_project_defaults(root: Path) -> ProjectDefaults:
    path = root / PROJECT_FILE_NAME
    if not path.exists():
        return ProjectDefaults.model_construct()
    try:
        return ProjectDefaults.model_validate(load_toml(path))
    except ValidationError as error:
        keys = ", ".join(ProjectDefaults.model_fields)
        raise TomlError(f"{path}: {format_schema_error(error)}. Its keys are {keys}.") from error
