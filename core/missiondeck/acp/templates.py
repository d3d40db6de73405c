"""Templates for the initial documents of a folder and for the participants' prompts."""

from collections.abc import Iterable, Mapping, Sequence
lazy import shlex

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import (
    CONCLUSION_FILE,
    DECISIONS_FILE,
    FEEDBACK_FILE,
    PROPOSAL_FILE,
    READINESS_FILE,
    REVIEW_FILE,
)
from missiondeck.acp.preconditions import require_participant
from missiondeck.acp.validation.conclusion import CONCLUSION_SECTIONS
from missiondeck.acp.validation.declaration import DeclaredDeliverable
from missiondeck.acp.validation.protocol import ProtocolFile
from missiondeck.acp.validation.readiness import READY_LABEL

INITIAL_READINESS_ITEM = "[unresolved] The proposal has not been reviewed yet."

_README_TEMPLATE = """\
# ACP collaboration

{objective}

Participants: {participants}. The first owns the proposal.

| File | Contents |
|---|---|
| `protocol.json` | the objective, the gates and whose turn it is |
| `events.jsonl` | the event log, one event per line |
| `proposal.md` | the current proposal |
| `review.md` | one review for each `review_submitted` event |
| `decisions.md` | the decisions that participants accept |
| `readiness.md` | open questions by status, and a checkbox for each gate |
| `conclusion.md` | the outcome |
| `supervisor-notes.md` | the supervisor's notes, if there are any |
{deliverables}
Never edit the first two by hand. `missiondeck acp wait` waits for your turn and prints the action,
`missiondeck acp append` logs an event, and `missiondeck acp validate` checks the folder.
"""

_REVIEW_TEMPLATE = """\
# Review

Add each review at the end, in this form. Its seq is that of your `review_submitted` event.

## <time> - <participant> - seq <seq>

Context:
- ...
{scope}
Position:
- ...

Concerns:
- ...

Required Changes:
- ...

Questions:
- ...
"""

_REVIEW_SCOPE_TEMPLATE = """\
- Reviewed primary deliverable: `{ref}`

Review Scope:
- Primary deliverable completeness
"""

_DECISION_TEMPLATE = """
Number the decisions from D1, each in this form but not indented:

    ### D1. <title>

    - Decision: <what was agreed>
    - Rationale: <why>
    - Reflected in: `{ref}`
"""

_READINESS_INTRODUCTION = """\
Before anyone accepts, classify each question as `[resolved]`, or as `[deferred_nonblocking]` with
`Reason: ...` on the same line. A `[blocking]` or `[unresolved]` item prevents completion."""
_EMPTY_LIST = "- None."
_V1_PROPOSAL_SECTIONS = (
    "Message/API Contracts",
    "Operational Concerns",
    "Open Questions",
    "Proposed Decisions",
)


def render_initial_documents(
    protocol: ProtocolFile,
    deliverables: Sequence[DeclaredDeliverable],
    readiness_items: Iterable[str] = (INITIAL_READINESS_ITEM,),
) -> dict[str, str]:
    """Return the text of each initial document, by file name or ref."""
    ref = deliverables[0].ref if deliverables else None
    typed_deliverables = [item for item in deliverables if item.type]
    documents = {
        "README.md": _README_TEMPLATE.format(
            objective=protocol.objective,
            participants=", ".join(f"`{name}`" for name in protocol.participants),
            deliverables="".join(
                f"| `{item.ref}` | a {item.role} deliverable |\n" for item in typed_deliverables
            ),
        ),
        PROPOSAL_FILE: _render_proposal(protocol.objective, ref),
        REVIEW_FILE: _REVIEW_TEMPLATE.format(
            scope=_REVIEW_SCOPE_TEMPLATE.format(ref=ref) if ref else ""
        ),
        DECISIONS_FILE: _render_document(
            "Decisions",
            _DECISION_TEMPLATE.format(ref=ref).strip() if ref else "",
            {"Accepted Decisions": ""},
        ),
        READINESS_FILE: _render_readiness(protocol, ref, readiness_items),
        CONCLUSION_FILE: _render_conclusion(protocol.version, ref),
    }
    return documents | {item.ref: _render_deliverable(item) for item in typed_deliverables}


def _render_document(title: str, introduction: str, sections: Mapping[str, str]) -> str:
    """Return Markdown with a blank line after every heading, even that of an empty last section.

    Scripts written for the reference templates fill a section by replacing `## Name\\n\\n`.
    """
    blocks = [f"# {title}", introduction]
    for name, body in sections.items():
        blocks += (f"## {name}", body)
    return "\n\n".join(filter(None, blocks)) + ("\n" if blocks[-1] else "\n\n")


def _render_proposal(objective: str, ref: str | None) -> str:
    sections = {"Purpose": objective, "Current Proposal": ""}
    if ref:
        sections |= {"Deliverable Draft": f"- Primary: `{ref}`", "Review Focus": ""}
    else:
        sections |= dict.fromkeys(_V1_PROPOSAL_SECTIONS, "")
    return _render_document("Proposal", "", sections)


def _render_readiness(protocol: ProtocolFile, ref: str | None, items: Iterable[str]) -> str:
    def render_gates(source: str) -> str:
        labels = (text for text, gate_source in protocol.gates if gate_source == source)
        return "\n".join(f"- [ ] {label}" for label in labels)

    sections = {
        "Open Question Classification": "\n".join(f"- {item}" for item in items),
        "Blocking Issues": _EMPTY_LIST,
    }
    if ref:
        sections |= {
            "Objective Gates": render_gates("objective"),
            "Generated Deliverable Gates": render_gates("generated"),
            "Deliverable Snapshot": f"- Primary: `{ref}`\n- SHA-256:",
            "Supporting Deliverables": _EMPTY_LIST,
            "Attachments": _EMPTY_LIST,
            "Deferred Follow-ups": _EMPTY_LIST,
            "Implementation Blockers": _EMPTY_LIST,
            "Ready to Implement": f"- [ ] {READY_LABEL}",
        }
    else:
        sections |= {
            "Deferred Follow-ups": _EMPTY_LIST,
            "Completion Gates": render_gates("objective"),
            "Final Design Document Checklist": f"- [ ] {READY_LABEL}",
        }
    return _render_document("Readiness", _READINESS_INTRODUCTION, sections)


def _render_deliverable(deliverable: DeclaredDeliverable) -> str:
    return _render_document(
        f"Deliverable: {deliverable.type}", "Status: Draft", dict.fromkeys(deliverable.sections, "")
    )


def _render_conclusion(version: int, ref: str | None) -> str:
    bodies = {
        "Decision Outcome": "- [blocked] Make this `[proceed]`, `[do_not_proceed]` or `[defer]`.",
        "Deliverable Receipt": f"- Primary: `{ref}`",
    }
    sections = {name: bodies.get(name, "TBD") for name in CONCLUSION_SECTIONS[version]}
    return _render_document("Conclusion", "", sections)


_PROMPT_TEMPLATE = """\
You are {participant}, {role} in an Agent Collaboration Protocol (ACP) folder.

Folder: {folder}
Objective: {objective}
{briefing}
Repeat these steps until the phase is completed or blocked.

1. Wait for your turn. This command then returns, and prints your next action:
   missiondeck acp wait {options} --timeout {timeout}
   Exit code 1 is a timeout: it is not your turn yet, so run the command again.
2. Do what `next action` says, and follow each `supervisor note`. README.md in the folder
   describes its files. Never edit protocol.json or events.jsonl, and while the phase is
   reviewing edit only review.md.
3. Log it, in reply to the last event:
   missiondeck acp append {options} --event EVENT --summary "WHAT YOU DID" --reply-to SEQ
   If it is rejected, fix the reported error and run it again. After review_submitted, check
   that the heading of your review has the seq that was printed.{deliverable}

If you cannot continue, append the event blocked and state the reason in its summary.

Once the phase is blocked, wait one more time, with --next-round added. If any wait prints
`next round`, repeat the steps with that folder. Otherwise stop.
"""
# Coding agents kill a shell command that runs for too long, commonly after two minutes.
_PROMPT_TIMEOUT_SECONDS = 100
_NEW_ROUND_INSTRUCTIONS = f"""
This is a new round. Read {FEEDBACK_FILE} first: it lists the supervisor's requested changes.
"""
_DELIVERABLE_INSTRUCTIONS = """
   The primary deliverable is {path}.
   Its events also take --role primary --doc {ref}, and a freeze takes --sha256."""


def render_prompt(collaboration: Collaboration, participant: str) -> str:
    """Return the prompt that starts the agent loop of `participant`."""
    require_participant(collaboration, participant)
    primary = collaboration.primary
    is_owner = participant == collaboration.owner
    return _PROMPT_TEMPLATE.format(
        participant=participant,
        timeout=_PROMPT_TIMEOUT_SECONDS,
        role="the proposal's owner" if is_owner else "a reviewer",
        folder=collaboration.path,
        objective=" ".join(collaboration.objective.split()),
        briefing=_NEW_ROUND_INSTRUCTIONS if collaboration.previous_round else "",
        options=shlex.join(["--folder", collaboration.path, "--participant", participant]),
        deliverable=_DELIVERABLE_INSTRUCTIONS.format(
            path=primary.path, ref=shlex.quote(primary.ref)
        )
        if primary
        else "",
    )


def render_all_prompts(collaboration: Collaboration) -> dict[str, str]:
    """Return the prompt of each participant, by participant id."""
    return {name: render_prompt(collaboration, name) for name in collaboration.participants}
