"""The roots and SDK deployments that a command reads."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from missiondeck.common.discovery import resolve_project_roots
from missiondeck.common.filesystem import StrPath
from missiondeck.missions.sdk.address import SourceAddress, SourceOptions
from missiondeck.missions.sources import detect_source_address, validate_source_options


class Scope(NamedTuple):
    roots: tuple[str, ...]
    deployments: tuple[SourceAddress, ...] = ()
    options: SourceOptions = SourceOptions()
    owner_key_files: tuple[StrPath, ...] = ()  # If any, their keys replace the pins.
    includes_archives: bool = False  # Whether archived Missions are read and verified.

    @classmethod
    def from_paths(cls, paths: Iterable[StrPath], options: SourceOptions | None = None) -> Self:
        """Split `paths` into roots and deployments. No paths means the current directory."""
        addresses = {path: detect_source_address(path) for path in paths}
        addresses_by_name = {address.name: address for address in addresses.values() if address}
        deployments = tuple(addresses_by_name.values())
        root_paths = [path for path, address in addresses.items() if address is None]
        roots = resolve_project_roots(root_paths) if root_paths or not deployments else ()
        options = options or SourceOptions()
        validate_source_options(options, deployments)
        return cls(tuple(roots), deployments, options)

    @property
    def names(self) -> tuple[str, ...]:
        """The display names of the roots and deployments. They contain no password."""
        return (*self.roots, *(address.name for address in self.deployments))
