"""Polling a workspace's runs cheaply."""

from collections.abc import Hashable

from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run


class RunWatcher:
    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self._runs: list[Run] = []
        self._version: Hashable = None
        self._is_settled = False

    def poll_runs(self) -> list[Run]:
        """Return every run. While nothing changes, this reads no record."""
        version = self.directory.read_version()
        if version != self._version or not self._is_settled:
            # Two writes in one clock tick have one version, so each version is read twice.
            self._is_settled, self._version = version == self._version, version
            self._runs = self.directory.list_runs()
        return self._runs
