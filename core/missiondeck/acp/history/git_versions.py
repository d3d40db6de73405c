"""Document versions from git. A commit maps to the last event in its copy of the log.

Agents can write a repository's configuration, so only `rev-list` and `cat-file` are run, with
fetching disabled. They invoke no filter, pager, hook or signature check.
"""

import logging
import os
import subprocess
from bisect import bisect_right
from functools import cached_property

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MAX_LOG_BYTES

logger = logging.getLogger(__name__)

MAX_COMMITS = 200

_TIMEOUT_SECONDS = 10
_GIT_COMMAND = ("git", "--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=false")
_NO_FETCH_ENVIRONMENT = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_TERMINAL_PROMPT": "0",
}


class GitVersionSource:
    """Finds committed versions. Finds none if git or the repository is unavailable."""

    def __init__(self, collaboration: Collaboration) -> None:
        self._collaboration = collaboration
        self._documents: dict[str, dict[str, bytes]] = {}

    def find_version(self, name: str, seq: int) -> tuple[str, bytes] | None:
        """Return the first commit whose log ends at `seq`, and document `name` in it."""
        commit = self._commit_by_seq.get(seq)
        if commit is None:
            return None
        if commit not in self._documents:
            self._documents[commit] = self._read_documents(commit)
        content = self._documents[commit].get(name)
        return None if content is None else (commit, content)

    @cached_property
    def _commit_by_seq(self) -> dict[int, str]:
        commit_ids = self._run_git(
            "rev-list", f"--max-count={MAX_COMMITS}", "HEAD", "--", EVENT_LOG_FILE
        )
        logs = self._read_blobs(
            {
                object_id: f"{object_id}:./{EVENT_LOG_FILE}"
                for object_id in commit_ids.decode().split()
            },
            MAX_LOG_BYTES,
        )
        current_log = self._collaboration.get_text(EVENT_LOG_FILE) + "\n"
        event_line_numbers = [event.line for event in self._collaboration.events]
        commit_by_seq = {}
        for commit, content in logs.items():
            log = decode_document(content, "replace").rstrip("\n") + "\n"
            last_line = log.rstrip().count("\n") + 1
            seq = bisect_right(event_line_numbers, last_line)
            if seq and event_line_numbers[seq - 1] == last_line and current_log.startswith(log):
                commit_by_seq[seq] = commit
        return commit_by_seq

    def _read_documents(self, commit: str) -> dict[str, bytes]:
        folder = self._collaboration.path
        object_names = {
            name: f"{commit}:./{os.path.relpath(path, folder)}"
            for name, path in self._collaboration.paths.items()
            if name != EVENT_LOG_FILE
            and name in self._collaboration.documents
            and path.isprintable()
        }
        return self._read_blobs(object_names, MAX_DOCUMENT_BYTES)

    def _read_blobs(self, object_names: dict[str, str], max_bytes: int) -> dict[str, bytes]:
        """Return the blobs named by `object_names` that exist and are at most `max_bytes` long.

        Their total size is limited to `MAX_LOG_BYTES`.
        """
        if not object_names:
            return {}
        request = "".join(f"{name}\n" for name in object_names.values())
        headers = self._run_git("cat-file", "--batch-check", stdin=request).splitlines()
        selected_blobs, remaining_bytes = [], MAX_LOG_BYTES
        for key, header in zip(object_names, headers, strict=False):
            match os.fsdecode(header).split(" "):
                case [object_id, "blob", size_text] if size_text.isdecimal() and int(
                    size_text
                ) <= min(max_bytes, remaining_bytes):
                    selected_blobs.append((key, object_id, len(header) + 1, int(size_text)))
                    remaining_bytes -= int(size_text)
        output = self._run_git(
            "cat-file",
            "--batch",
            stdin="".join(f"{object_id}\n" for _, object_id, *_ in selected_blobs),
        )
        blobs, offset = {}, 0
        for key, _, header_length, size in selected_blobs:
            start, offset = offset + header_length, offset + header_length + size + 1
            if offset <= len(output):
                blobs[key] = output[start : start + size]
        return blobs

    def _run_git(self, *arguments: str, stdin: str = "") -> bytes:
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith("GIT_")
        }
        try:
            return subprocess.run(
                [*_GIT_COMMAND, "-C", self._collaboration.path, *arguments],
                input=os.fsencode(stdin),
                env=environment | _NO_FETCH_ENVIRONMENT,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            logger.debug("git %s failed in %r: %s", arguments[0], self._collaboration.path, error)
            return b""
