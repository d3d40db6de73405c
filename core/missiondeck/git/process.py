"""Running the git executable."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from missiondeck.errors import MissiondeckError

# The first release with `merge-tree --write-tree`.
MIN_VERSION = (2, 38)

# These take precedence over every configuration file, including one that an agent has edited.
_FORCED_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.useReplaceRefs": "false",
    # These caches are not verified against the objects that they describe.
    "core.commitGraph": "false",
    "core.multiPackIndex": "false",
    "core.untrackedCache": "false",
}
_FORCED_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "",  # A partial clone would otherwise run its remote's transport.
    "GIT_GRAFT_FILE": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
# Other GIT_* variables, which a hook inherits, would redirect git to another index or repository.
_INHERITED_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_MAX_ERROR_LENGTH = 2000


class GitError(MissiondeckError):
    code = "GIT_ERROR"


@dataclass(frozen=True)
class GitRunner:
    """Runs git in `directory`, with additional `environment` variables and `config` values."""

    directory: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)

    def run_command(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        allowed_exit_codes: Collection[int] = (0,),
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git to completion. Raise `GitError` unless it exits with an allowed code."""
        content, source = (stdin, subprocess.PIPE) if isinstance(stdin, bytes) else (None, stdin)
        with self._start(arguments, source, stdout or subprocess.PIPE, subprocess.PIPE) as process:
            output, error_output = process.communicate(content)
        if process.returncode not in allowed_exit_codes:
            raise _build_error(arguments, process.returncode, error_output)
        return subprocess.CompletedProcess(arguments, process.returncode, output, error_output)

    def read_text(self, *arguments: str, stdin: bytes = b"") -> str:
        """Return git's output without its final newline."""
        return os.fsdecode(self.run_command(*arguments, stdin=stdin).stdout).removesuffix("\n")

    def read_optional_text(self, *arguments: str) -> str | None:
        """Return git's output, or None if it exits with 1, which means that nothing matched."""
        result = self.run_command(*arguments, allowed_exit_codes=(0, 1))
        return None if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")

    def read_fields(self, *arguments: str, stdin: bytes = b"") -> list[bytes]:
        """Return the NUL-terminated fields of git's output."""
        return self.run_command(*arguments, stdin=stdin).stdout.split(b"\0")[:-1]

    @contextmanager
    def open_pipes(self, *arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the input and output of an interactive command. Raise `GitError` if it fails."""
        with TemporaryFile() as error_file:
            # In a group of its own, it ends with its input and not on a signal to our group.
            pipes = subprocess.PIPE, subprocess.PIPE, error_file
            with self._start(arguments, *pipes, process_group=0) as process:
                assert process.stdin and process.stdout
                yield process.stdin, process.stdout
                process.communicate()
            if process.returncode:
                error_file.seek(0)
                raise _build_error(arguments, process.returncode, error_file.read())

    def run_detached_script(
        self, script: str, *arguments: str, stdin: bytes, stdout: IO[bytes]
    ) -> None:
        """Run the constant shell `script`, which finishes even if this process is killed."""
        with TemporaryFile() as input_file, TemporaryFile() as error_file:
            input_file.write(stdin)
            input_file.seek(0)
            exit_code = subprocess.Popen(
                ["/bin/sh", "-c", script, "sh", *arguments],
                cwd=self.directory,
                env=self._build_environment(),
                stdin=input_file,
                stdout=stdout,
                stderr=error_file,
                process_group=0,
            ).wait()
            if exit_code:
                error_file.seek(0)
                raise _build_error(script.split()[1:], exit_code, error_file.read())

    def _start(
        self,
        arguments: Sequence[str],
        stdin: int | IO[bytes],
        stdout: int | IO[bytes],
        stderr: int | IO[bytes],
        process_group: int | None = None,
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["git", "-C", self.directory, *arguments],
                env=self._build_environment(),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=process_group,
            )
        except FileNotFoundError as error:
            raise GitError("git is not on the PATH. Install git 2.38 or later.") from error

    def _build_environment(self) -> dict[str, str]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name in _INHERITED_VARIABLES
        }
        config = {**self.config, **_FORCED_CONFIG}
        environment["GIT_CONFIG_COUNT"] = str(len(config))
        for index, (key, value) in enumerate(config.items()):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return {**environment, **_FORCED_ENVIRONMENT, **self.environment}


@cache
def require_supported_version() -> None:
    """Raise `GitError` if the installed git is older than `MIN_VERSION`."""
    version = GitRunner(Path(os.sep)).read_text("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_VERSION:
        raise GitError(f"{version} is installed. Upgrade to git 2.38 or later.")


def _build_error(arguments: Sequence[str], exit_code: int, error_output: bytes) -> GitError:
    reason = os.fsdecode(error_output[-_MAX_ERROR_LENGTH:]).strip().replace("\n", "; ")
    return GitError(f"git {arguments[0]} exited with {exit_code}: {reason}")
