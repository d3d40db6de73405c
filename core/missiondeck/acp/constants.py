"""The file names of an ACP folder, and helpers that build findings about them."""

from missiondeck.common.findings import Finding

PROTOCOL_FILE = "protocol.json"
EVENT_LOG_FILE = "events.jsonl"
PROPOSAL_FILE = "proposal.md"
REVIEW_FILE = "review.md"
DECISIONS_FILE = "decisions.md"
READINESS_FILE = "readiness.md"
CONCLUSION_FILE = "conclusion.md"
FEEDBACK_FILE = "feedback.md"  # A missiondeck extension, present only in a new round.
NOTES_FILE = "supervisor-notes.md"  # A missiondeck extension, present after the first note.

MARKDOWN_FILES = (PROPOSAL_FILE, REVIEW_FILE, DECISIONS_FILE, READINESS_FILE, CONCLUSION_FILE)
REQUIRED_FILES = (PROTOCOL_FILE, EVENT_LOG_FILE, *MARKDOWN_FILES)
BANNED_FILES = ("state.log", "discussion.md", "opinions.md")

_MAX_VALUE_LENGTH = 80


def make_error_finding(rule: str, name: str, message: str, line: int | None = None) -> Finding:
    """Return an error for the file name or ref `name`, which `read_folder` resolves to a path."""
    return Finding(f"acp.{rule}", "error", name, line, message)


def format_value(value: object) -> str:
    """Return the `repr` of an untrusted `value`, truncated for use in a message."""
    text = repr(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"
