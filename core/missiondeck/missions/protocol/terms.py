"""The git and check terms of a Mission. The owner signs them, so their keys are a stored format."""

from typing import Annotated

from pydantic import Field

from missiondeck.missions.protocol.schema import NonNullWireModel, WireModel

DEFAULT_CHECK_TIMEOUT_SECONDS = 600
MAX_CHECK_TIMEOUT_SECONDS = 24 * 3600

CommitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
# No leading dash, so that git cannot read the name as an option.
RefName = Annotated[str, Field(pattern=r"^[^-\x00-\x20\x7f][^\x00-\x20\x7f]*$", max_length=1000)]
CommandLine = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$", max_length=4000)]
CheckTimeoutSeconds = Annotated[int, Field(ge=1, le=MAX_CHECK_TIMEOUT_SECONDS)]


class GitTerms(WireModel):
    # None in a repository that has no commit.
    base: CommitId | None
    # The branch that the change is merged into. None on a detached HEAD.
    target: RefName | None
    # The adopted ref, if the Mission follows one.
    branch: RefName | None


class CheckCommand(NonNullWireModel):
    command: CommandLine
    timeout_seconds: CheckTimeoutSeconds
