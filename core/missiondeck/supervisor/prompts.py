"""The text that the supervisor sends to coding agents."""

import re
from collections.abc import Iterable, Sequence

from missiondeck.agents.scheduling.needs import Need
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import Criterion
from missiondeck.runs.records import Run

INTERRUPTED_TURN = (
    "Your last turn was interrupted. The files are as you left them. Continue from there."
)
TRUNCATED_TURN = "Your last turn reached a length limit. Continue from where you stopped."
NO_CHANGES = (
    "Your turn ended with no file changed. Make the change in this directory, or say why not."
)
NO_PROGRESS = "Your turn ended with these needs open. Resolve each with the missiondeck tools."
PARTIAL_WORK_NOTE = "If work outside your WorkItem will fix a failure, change nothing and say so."

_QUESTION_RULE = (
    "If you cannot continue without the owner's decision, end your reply with a line that starts "
    "with `QUESTION:`. The answer will be your next prompt."
)
_QUESTION_PATTERN = re.compile(r"^[*_ ]*QUESTION[*_]*:[*_]*\s*(\S.*)", re.MULTILINE | re.DOTALL)
_MAX_QUESTION_LENGTH = 4000
_OWNER_INPUT_HEADINGS = {
    "directive": "The owner wrote:",
    "answer": "The owner answered:",
    "revise": "The owner reviewed the submitted change, and requests these changes. A comment "
    "gives a path and line, and then quotes those lines.",
}
_COORDINATOR_ADVICE = {
    "plan": "`plan` WorkItems whose `covers` together name these criteria.",
    "verify": "Review it, then `verify` it, or `reject` it with a reason that its Worker can fix.",
    "revise": "`plan` a WorkItem for it, or `post` why nothing must change and `ack` this need.",
    "failed": "`cancel_work`, and `plan` a replacement if one is needed.",
}


def format_work_contract(
    mission: Mission, item: WorkItem, run: Run, conflict_paths: Sequence[str]
) -> str:
    paragraphs = [mission.objective, _format_criteria("Done when", mission.criteria, mission)]
    if run.role == "worker":
        paragraphs = [
            f"You are a Worker in a team. Carry out only your WorkItem, `{item.name}`:",
            item.contract.goal,
            _format_criteria("It is accepted when", item.contract.acceptance_criteria, mission),
            f"For context, the team's objective is:\n{mission.objective}",
        ]
    if conflict_paths:
        heading = "These files contain merge conflict markers. Resolve them"
        paragraphs.append(_format_list(heading, conflict_paths))
    return _join_paragraphs(
        *paragraphs,
        _format_checks(mission),
        "The current directory is in your own git worktree. When your turn ends, every "
        "file in it that git does not ignore is submitted for review. Do not commit, and delete "
        "your scratch files. End with a short summary of what you changed and how you tested it.",
        _QUESTION_RULE,
    )


def format_coordinator_contract(mission: Mission, run: Run) -> str:
    criteria = (f"{entry.criterion_id}: {entry.description}" for entry in mission.criteria)
    workers = (f"{name} ({program['name']})" for name, program in run.worker_programs.items())
    return _join_paragraphs(
        f"You coordinate Mission {ids.get_tag(mission.id)}. Its objective is:",
        mission.objective,
        _format_list("Its criteria", criteria),
        _format_checks(mission),
        _format_list("Your Workers", workers),
        "Use the missiondeck tools to `plan` WorkItems and to review their results. Write each "
        "`goal` so that it can be carried out without this conversation. A WorkItem starts by "
        "itself, on a free Worker or the one in `to`, once its `depends_on` are verified. "
        "Independent WorkItems run in parallel and are merged, so give them separate files.",
        "The current directory is a copy of the base commit, to read: edits in it are discarded. "
        "End your turn once the needs below are resolved; you are prompted again for new ones. "
        "The Mission is submitted when all its work is verified.",
        _QUESTION_RULE,
    )


def format_owner_input(kind: str, text: str) -> str:
    return f"{_OWNER_INPUT_HEADINGS[kind]}\n\n{text}"


def remove_input_heading(prompt: str) -> str:
    """Return the owner's own text in the result of `format_owner_input`."""
    heading, _, text = prompt.partition("\n\n")
    return text if heading in _OWNER_INPUT_HEADINGS.values() and text.strip() else prompt


def format_need(need: Need, details: str = "") -> str:
    subject = f", work {need.work}" if need.work else ""
    proposal = f", proposal {need.proposal}" if need.proposal else ""
    # The text of a change request is a prompt of its own.
    text = "The owner's change request is open." if need.kind == "revise" else need.text
    heading = f"Need {need.id} (mission {need.mission}{subject}{proposal}): {text}"
    return _join_paragraphs(heading, details, _COORDINATOR_ADVICE.get(need.kind, need.advice))


def format_check_failures(failures: Iterable[tuple[str, str]], advice: str) -> str:
    """Format the summary and the log tail of each of `failures`."""
    return _join_paragraphs(
        *(f"The check {summary}. The end of its output:\n\n{log}" for summary, log in failures),
        advice,
    )


def find_question(message: str) -> str | None:
    match = _QUESTION_PATTERN.search(message)
    return match[1].strip()[:_MAX_QUESTION_LENGTH] if match else None


def _format_criteria(heading: str, criteria: Iterable[Criterion], mission: Mission) -> str:
    descriptions = (criterion.description for criterion in criteria)
    return _format_list(heading, (text for text in descriptions if text != mission.objective))


def _format_checks(mission: Mission) -> str:
    heading = "These checks are run on a clean checkout of the result, and must pass"
    return _format_list(heading, (check.command for check in mission.checks))


def _format_list(heading: str, entries: Iterable[str]) -> str:
    lines = [f"- {entry}" for entry in entries]
    return "\n".join([f"{heading}:", *lines]) if lines else ""


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
