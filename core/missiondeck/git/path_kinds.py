"""Recognizing the files that decide what a check tests."""

import re
from collections.abc import Iterable

_TEST_PATH = re.compile(
    r"(^|/)(tests?|spec|__tests__|testdata|fixtures|e2e|__snapshots__)/"
    r"|(^|/)(test_[^/]*|conftest\.py|tests\.py)$|[._-](test|spec)s?\.\w+$|Tests?\.\w+$"
)
_CI_PATH = re.compile(
    r"^(\.github/(workflows|actions)|\.ci|\.circleci|\.buildkite|\.woodpecker|ci)/"
    r"|(^|/)(\.gitlab-ci\.yml|\.travis\.yml|Jenkinsfile|azure-pipelines\.yml|\.pre-commit-config\.yaml"
    r"|Makefile|justfile|tox\.ini|noxfile\.py|pytest\.ini|setup\.cfg|pyproject\.toml|package\.json"
    r"|sitecustomize\.py|(jest|vitest|playwright)\.config\.\w+|\.gitattributes)$"
)


def classify_path(path: str, check_commands: Iterable[str]) -> str:
    """Return why a change to `path` weakens a passing check, or an empty string."""
    if _TEST_PATH.search(path):
        return "test"
    if _CI_PATH.search(path):
        return "CI configuration"
    words = (word.removeprefix("./") for command in check_commands for word in command.split())
    return "check input" if path in words else ""
