"""A workspace of 50 Missions and 200 ACP folders in mixed states."""

from datetime import UTC, datetime, timedelta

from missiondeck.missions.domain.questions import QuestionContent
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.question_texts import hash_question_content
from tests.support.acp import build_folder

# The titles of the rows with the highest cost of waiting, in order.
URGENT_TITLES = (
    "Hotfix the checkout crash",
    "Patch the token leak",
    "Migrate the orders table",
    "Choose a queue",
    "Rotate the staging keys",
)
_VERBS = ("Add", "Speed up", "Document", "Refactor", "Test", "Translate", "Audit")
_NOUNS = ("CSV export", "the search index", "invoice emails", "rate limits", "the login page")


def format_title(number):
    return f"{_VERBS[number % len(_VERBS)]} {_NOUNS[number % len(_NOUNS)]} #{number}"


def block_work(harness, title, reason, dependant_count=0, **brief):
    """Return a new Mission's id, and that of its blocked WorkItem."""
    mission_id = harness.create_mission(objective=title)
    work_id = harness.create_active_work(mission_id, **brief)
    for number in range(dependant_count):
        dependency = f"step-{number - 1}" if number else "build"
        harness.coordinator.plan_work(mission_id, f"step-{number}", depends_on=[dependency])
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, work_id, reason=reason)
    return mission_id, work_id


def submit_mission(harness, title, files, usage=None, **brief):
    mission_id = harness.create_mission(objective=title)
    work_id = harness.create_active_work(mission_id, covers=["done-1"], **brief)
    if usage:
        harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, usageDelta=usage)
    harness.worker.submit_work(work_id, files)
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)
    return mission_id


def ask_question(harness, title, text):
    salted_text, content_hash = hash_question_content(QuestionContent(text=text))
    mission_id = harness.create_mission(objective=title)
    payload = {"contentHash": content_hash}
    harness.coordinator.send_command(CommandKind.ASK_QUESTION, mission_id, payload, salted_text)


def build_busy_project(harness):
    """Create the urgent items last, so that age does not put them first."""
    harness.clock_offset_seconds = -2400
    for number in range(7):
        harness.create_active_work(harness.create_mission(objective=format_title(number)))
    submit_mission(harness, "Fix typo in README", {"README.md": b"Shop\n"}, urgency="routine")
    harness.clock_offset_seconds = 0
    for number in range(8, 45):
        title, files = format_title(number), {f"part{number}.py": b"pass\n" * number}
        if number < 16:
            submit_mission(harness, title, files, {"modelTokens": number * 9_100})
        elif number < 26:
            harness.approve_mission(submit_mission(harness, title, files))
        elif number < 29:
            harness.owner.cancel_mission(harness.create_mission(objective=title), "Unneeded")
        elif number < 31:
            block_work(harness, title, "The fixture server is down")
        else:
            harness.create_active_work(harness.create_mission(objective=title))
    hotfix, leak, migration, queue, rotation = URGENT_TITLES
    block_work(harness, hotfix, "No access to the payment sandbox", 3, urgency="critical")
    files = {"auth.py": b"check()\n" * 41, "test_auth.py": b"assert True\n"}
    submit_mission(harness, leak, files, {"financialMicrounits": 1_200_000}, urgency="critical")
    harness.create_queued_work(
        harness.create_mission(objective=migration), risk="destructive", urgency="high"
    )
    ask_question(harness, queue, "Redis or Postgres for the job queue?")
    ask_question(harness, rotation, "May I revoke the old keys today?")

    for number in range(200):
        phase = "blocked" if number < 4 else "reviewing" if number < 60 else "completed"
        folder = build_folder(
            harness.root / ".acp" / f"topic-{number}",
            phase,
            objective=f"Design: {format_title(number)}",
            start=datetime.now(UTC) - timedelta(hours=number + 1) if number < 16 else None,
        )
        if number in (20, 21):
            folder.append_text("events.jsonl", "{\n")
