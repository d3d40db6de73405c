"""Builds ACP folders by writing their files directly, independently of missiondeck's writer.

folder = build_folder(tmp_path / "exports", "reviewing", version=1)
folder.advance_to("completed")      # or advance_step(), log_event(...), write_file(...)
read_folder(folder)                 # a FolderFixture is path-like; folder.path is a Path
"""

import hashlib
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from missiondeck.acp.validation.conclusion import CONCLUSION_SECTIONS
from missiondeck.acp.validation.declaration import SECTIONS_BY_TYPE
from tests.support.programs import require_peer_path

PARTICIPANTS = ("platform", "security", "billing")
GATES = ("Retention period is agreed", "Access to an export is restricted")
CLASSIFIED_ITEMS = (
    "- [resolved] Files are kept for 72 hours.",
    "- [deferred_nonblocking] Monthly exports. Reason: they can reuse this worker.",
)
_REFERENCE_SCRIPTS = {
    "init": "init_collaboration.py",
    "append": "append_event.py",
    "next": "next_action.py",
    "wait": "wait_for_turn.py",
    "validate": "validate_collaboration.py",
}


def build_folder(path, phase="completed", **options):
    """Return a valid folder that has just entered `phase`, which may be `blocked`."""
    return FolderFixture(path, **options).advance_to(phase)


def make_review_text(sender, seq, ref=None):
    scope = f"- Reviewed primary deliverable: `{ref}`\n\nReview Scope:\n"
    return (
        f"\n## 2026-10-03T09:00:00Z - {sender} - seq {seq}\n\nContext:\n- Read the proposal.\n"
        + (f"{scope}- Primary deliverable completeness\n" if ref else "")
        + "\nPosition:\n- In favour, with one change.\n"
        "\nConcerns:\n- A forwarded link exposes every invoice.\n"
        "\nRequired Changes:\n- Ask for a login first.\n"
        "\nQuestions:\n- Are downloads logged?\n"
    )


def make_deliverable_text(status, body="Exports are built by a worker."):
    sections = "".join(f"\n## {name}\n\n{body}\n" for name in SECTIONS_BY_TYPE["adr"])
    return f"# Customer exports\n\nStatus: {status}\n{sections}"


def make_readiness_text(items, gates, is_checked):
    checkbox = "[x]" if is_checked else "[ ]"
    checkbox_lines = [f"- {checkbox} {gate}" for gate in (*gates, "Ready to implement")]
    return "\n".join(["# Readiness", "", *items, "", *checkbox_lines, ""])


def make_conclusion_text(version, ref=None, outcome="proceed"):
    outcome_section, *other_sections = CONCLUSION_SECTIONS[version]
    sections = "".join(f"\n## {name}\n\nSee `{ref or 'proposal.md'}`.\n" for name in other_sections)
    return f"# Conclusion\n\n## {outcome_section}\n\n- [{outcome}] Agreed by all.\n{sections}"


class FolderFixture:
    """An ACP folder that a test advances one event at a time.

    `repo_root`, such as "../..", makes the deliverable external, in docs/ under that root. Events
    have the current time, or are one minute apart from `start`.
    """

    def __init__(
        self,
        path,
        *,
        version=2,
        objective="Ship customer exports",
        participants=PARTICIPANTS,
        gates=GATES,
        outcome="proceed",
        repo_root=None,
        start=None,
    ):
        self.path = Path(path)
        self.version, self.gates, self.outcome, self.start = version, gates, outcome, start
        self.participants, self.owner = participants, participants[0]
        self.seq, self.phase, self.ref, self.primary = 0, None, None, None
        protocol = {
            "objective": objective,
            "participants": [{"id": name} for name in participants],
            "completionGates": list(gates),
            "proposalOwner": self.owner,
        }
        if version == 2:
            protocol |= self._build_v2_fields(repo_root)
            self.write_file(self.primary, make_deliverable_text("Draft"))
        self.write_file("protocol.json", json.dumps(protocol))
        self.write_file("events.jsonl", "")
        self.write_file("proposal.md", f"# {objective}\n\nBuild each export in a worker.\n")
        self.write_file("review.md", "# Review\n")
        self.write_file("decisions.md", "# Decisions\n")
        self.write_file(
            "readiness.md", make_readiness_text(["- [unresolved] Retention?"], gates, False)
        )
        self.write_file("conclusion.md", "# Conclusion\n")
        self._steps = self._generate_steps()
        self.advance_step()

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def read_file(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def write_file(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(text.encode())

    def append_text(self, name, text):
        with open(self.path / name, "ab") as file:
            file.write(text.encode())

    def replace_text(self, name, old, new):
        assert old in self.read_file(name)
        self.write_file(name, self.read_file(name).replace(old, new))

    def update_protocol(self, **fields):
        protocol = json.loads(self.read_file("protocol.json")) | fields
        self.write_file("protocol.json", json.dumps(protocol, indent=2, sort_keys=True) + "\n")

    def update_deliverables(self, **fields):
        """Update `fields` in the `deliverables` object of protocol.json."""
        self.update_protocol(
            deliverables=json.loads(self.read_file("protocol.json"))["deliverables"] | fields
        )

    def log_event(self, sender, name, phase=None, waiting=None, **fields):
        """Append an event without validation. With `phase`, also update protocol.json."""
        self.seq += 1
        timestamp = (
            self.start + timedelta(minutes=self.seq - 1) if self.start else datetime.now(UTC)
        )
        record = {
            "seq": self.seq,
            "from": sender,
            "event": name,
            "at": timestamp.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "summary": f"{name.replace('_', ' ').capitalize()}.",
            "reply_to": self.seq - 1 or None,
        }
        self.append_text("events.jsonl", json.dumps(record | fields) + "\n")
        if phase:
            self.phase = phase
            self.update_protocol(currentPhase=phase, waitingFor=sorted(waiting))
        return self

    def advance_step(self):
        """Perform the next step of a successful collaboration."""
        next(self._steps)
        return self

    def advance_to(self, phase):
        if phase == "blocked":
            return self.log_blocked_event()
        while self.phase != phase:
            self.advance_step()
        return self

    def log_blocked_event(self, summary="The retention period needs a legal opinion."):
        return self.log_event(self.participants[-1], "blocked", "blocked", [], summary=summary)

    def _build_v2_fields(self, repo_root):
        directory = "docs" if repo_root else "deliverables"
        self.ref = "external:adr.md" if repo_root else "deliverables/adr.md"
        self.primary = Path(os.path.abspath(self.path / (repo_root or ".") / directory / "adr.md"))
        return ({"repoRoot": repo_root} if repo_root else {}) | {
            "protocol": "acp",
            "schemaVersion": 2,
            "completionGates": [{"source": "objective", "text": gate} for gate in self.gates],
            "deliverables": {
                "mode": "external" if repo_root else "internal",
                "dir": directory,
                "primary": {"type": "adr", "file": "adr.md"},
            },
        }

    def _generate_steps(self):
        owner, primary = self.owner, {"role": "primary", "doc": self.ref}
        yield self.log_event(owner, "initialized", "drafting", [owner])
        if self.ref:
            yield self.log_event(owner, "deliverable_drafted", **primary)
        waiting = list(self.participants[1:])
        yield self.log_event(owner, "proposal_submitted", "reviewing", waiting, doc="proposal.md")
        proposal_seq = self.seq
        while waiting:
            sender = waiting.pop(0)
            self.append_text("review.md", make_review_text(sender, self.seq + 1, self.ref))
            state = ("reviewing", waiting) if waiting else ("revising", [owner])
            yield self.log_event(sender, "review_submitted", *state, reply_to=proposal_seq)

        self.append_text("proposal.md", "\nA download needs a login.\n")
        self.append_text("decisions.md", "\n### D1. Login\n\n- Decision: ask for one.\n")
        self.append_text("decisions.md", f"- Reflected in: `{self.ref or 'proposal.md'}`\n")
        yield self.log_event(owner, "proposal_revised", "decision_review", [owner])
        self.write_file("readiness.md", make_readiness_text(CLASSIFIED_ITEMS, self.gates, False))
        waiting = list(self.participants)
        yield self.log_event(owner, "question_classified", "decision_review", waiting)
        while waiting:
            sender = waiting.pop(0)
            state = ("decision_review", waiting) if waiting else ("readiness_check", [owner])
            yield self.log_event(sender, "decision_accepted", *state)

        if self.ref:
            self.replace_text(self.primary, "Status: Draft", "Status: Frozen")
            digest = hashlib.sha256(self.primary.read_bytes()).hexdigest()
            yield self.log_event(owner, "deliverable_frozen", **primary, sha256=digest)
        self.write_file("readiness.md", make_readiness_text(CLASSIFIED_ITEMS, self.gates, True))
        yield self.log_event(owner, "readiness_passed")
        self.write_file("conclusion.md", make_conclusion_text(self.version, self.ref, self.outcome))
        yield self.log_event(owner, "completed", "completed", [], doc="conclusion.md")


def get_reference_command(version, command):
    """Return the command line of a reference script. Skip the test if it is not installed."""
    return [
        sys.executable,
        str(require_peer_path(f"ACP_V{version}_SCRIPTS") / _REFERENCE_SCRIPTS[command]),
    ]


def run_reference_script(version, command, *arguments):
    command_line = [*get_reference_command(version, command), *map(str, arguments)]
    return subprocess.run(command_line, capture_output=True, text=True, timeout=120)


def snapshot_files(path):
    """Return the content of every file under `path`."""
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def extend_log(folder, event_count):
    """Extend the log of a `folder` in decision_review to `event_count` events in one thread."""
    last_event = json.loads(folder.read_file("events.jsonl").splitlines()[-1])
    record = last_event | {"from": folder.owner, "event": "decision_proposed"}
    lines = (
        json.dumps(record | {"seq": seq, "reply_to": seq - 1}) + "\n"
        for seq in range(folder.seq + 1, event_count + 1)
    )
    folder.append_text("events.jsonl", "".join(lines))
    folder.seq = event_count
    return folder
