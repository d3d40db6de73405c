"""The base class of an agent's scripted behaviours, which run concurrently."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass

from missiondeck.agents.agent import Agent
from missiondeck.common.filesystem import write_atomically
from missiondeck_console.demo.scenario_schema import Scenario, TextEdit


@dataclass(frozen=True)
class ScriptedRole(ABC):
    """File paths are absolute, or relative to the project directory."""

    agent: Agent
    scenario: Scenario
    step_seconds: float

    @abstractmethod
    async def run_script(self) -> None:
        """Act until the script ends or the task is cancelled."""

    async def sleep_steps(self, step_count: float = 1) -> None:
        await asyncio.sleep(self.step_seconds * step_count)

    def read_file(self, path: str) -> str:
        return (self.agent.directory / path).read_text(encoding="utf-8")

    def write_file(self, path: str, text: str) -> None:
        absolute_path = self.agent.directory / path
        absolute_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(absolute_path, text.encode())

    def append_text(self, path: str, text: str) -> None:
        self.write_file(path, self.read_file(path) + text)

    def apply_edit(self, edit: TextEdit, directory: str = ".") -> None:
        path = f"{directory}/{edit.file}"
        self.write_file(path, self.read_file(path).replace(edit.old, edit.new))
