"""TOML parsing, with errors that name the file and line."""

from typing import Any
lazy import tomllib

from missiondeck.common.filesystem import StrPath, read_bytes
from missiondeck.errors import MissiondeckError


class TomlError(MissiondeckError):
    """A file is not valid UTF-8 TOML."""


def load_toml(path: StrPath) -> dict[str, Any]:
    """Read and parse `path`. Raise `UnreadableFileError` or `TomlError` on failure."""
    return parse_toml(read_bytes(path), path)


def parse_toml(content: bytes, source: StrPath) -> dict[str, Any]:
    """Parse `content`, which may start with a BOM. `source` names it in a `TomlError`."""
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TomlError(f"{source}:{line}: is not UTF-8. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise TomlError(f"{source}: is not valid TOML: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise TomlError(f"{source}: a value is too long or too deeply nested.") from error
