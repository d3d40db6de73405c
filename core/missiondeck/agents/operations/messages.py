"""The `message` tool."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StringConstraints

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import MissionOrWorkRef, MissionRef, Reason
from missiondeck.agents.results import CommandResult
from missiondeck.agents.scheduling.agenda import acknowledge_need, read_agenda
from missiondeck.agents.scheduling.waiting import defer_unanswered_needs, poll_until
from missiondeck.agents.session import CommandDraft
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.questions import (
    MAX_CHOICE_COUNT,
    QuestionContent,
    filter_questions,
    resolve_redaction_target,
)
from missiondeck.missions.domain.records import (
    Membership,
    Message,
    QuestionRecord,
    WorkItem,
    shorten_question_id,
)
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.question_texts import hash_question_content, load_question
from missiondeck.missions.service.signer import hash_salted_text
from missiondeck.missions.storage.retry import retry_while_unavailable

MessageText = Annotated[str, Field(description="The text of the Message.")]
MessageRef = Annotated[str, Field(description="A Message id from `post` or `messages`.")]
Choice = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

# Mentions the human owner, unless a member has this name.
_OWNER_ALIAS = "owner"
_UNANSWERED_ADVICE = (
    "The owner has not answered yet. Call `wait` until it returns a need of kind `answer`. "
    "The review is no-go until then."
)


@dataclass(frozen=True)
class PostResult(CommandResult):
    message: str
    # Set if the Message mentions the owner.
    question: str | None = None


@dataclass(frozen=True)
class AskResult(CommandResult):
    question: str
    answer: str | None = None
    advice: str | None = None


class MessageOperations(AgentContext):
    """Ask the owner a question, or post a Message. A Message does not authorize anything."""

    @expose_operation("ask")
    async def ask(
        self,
        place: MissionOrWorkRef,
        text: MessageText,
        *,
        choices: Annotated[
            Sequence[Choice],
            Field(max_length=MAX_CHOICE_COUNT, description="Answers that take the owner one key."),
        ] = (),
        wait: Annotated[
            float,
            Field(ge=0, le=86400, description="Seconds to wait for the answer, such as 50."),
        ] = 0,
    ) -> AskResult:
        """Ask the human owner a question. The answer also unblocks your WorkItem."""
        result = await self._send_question(place, text, choices)
        if wait:
            answer, _ = await poll_until(
                self.workspace, lambda: self._read_answer(result), any, wait
            )
            result = replace(result, answer=answer)
        return result if result.answer else replace(result, advice=_UNANSWERED_ADVICE)

    @expose_operation("post")
    @run_in_thread
    def post(
        self,
        place: MissionOrWorkRef,
        text: MessageText,
        *,
        mentions: Annotated[
            Sequence[str], Field(description="Names of members to notify, or `owner`.")
        ] = (),
        answers: Annotated[
            str | None, Field(description="The `id` of a need that this Message resolves.")
        ] = None,
    ) -> PostResult:
        """Post a Message in the Conversation of a Mission or a WorkItem."""
        mission_id, work_id = refs.parse_mission_or_work_ref(place)
        if answers and refs.get_need_mission_id(answers) != mission_id:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"The need {answers} is not in Mission {ids.get_tag(mission_id)}. "
                "Post the reply in the need's own Mission.",
            )
        salted_text, content_hash = _hash_message_text(text)
        message_id = ids.generate_id("message")
        member_ids = self._resolve_member_ids(mission_id, mentions) if mentions else []
        payload = {
            "messageId": message_id,
            "contentHash": content_hash,
            "workItemId": work_id,
            "mentions": member_ids,
        }
        drafts: list[CommandDraft] = [(CommandKind.POST_MESSAGE, payload)]
        if is_question := self.workspace.organization.owner.id in member_ids:
            drafts.append(self._build_question(mission_id, work_id, content_hash, message_id))
        events = self.session.send_commands(mission_id, *drafts, text=salted_text)
        if answers:
            retry_while_unavailable(lambda: acknowledge_need(self.session, answers))
        message_ref = ids.shorten_id(message_id)
        question_ref = _get_question_ref(events) if is_question else None
        return PostResult.from_events(
            work_id or mission_id, events, message=message_ref, question=question_ref
        )

    @expose_operation("correct")
    @run_in_thread
    def correct(
        self, mission: MissionRef, message: MessageRef, text: MessageText, *, reason: Reason
    ) -> CommandResult:
        """Replace the text of one of your Messages."""
        mission_id = refs.parse_mission_ref(mission)
        salted_text, content_hash = _hash_message_text(text)
        payload = _build_amendment(message, reason) | {"contentHash": content_hash}
        draft = (CommandKind.CORRECT_MESSAGE, payload)
        events = self.session.send_commands(mission_id, draft, text=salted_text)
        return CommandResult.from_events(mission_id, events)

    @expose_operation("retract")
    @run_in_thread
    def retract(self, mission: MissionRef, message: MessageRef, *, reason: Reason) -> CommandResult:
        """Mark one of your Messages as retracted. Its text remains readable."""
        draft = (CommandKind.RETRACT_MESSAGE, _build_amendment(message, reason))
        return self._send_commands(refs.parse_mission_ref(mission), draft)

    @expose_operation("redact")
    @run_in_thread
    def redact(self, mission: MissionRef, message: MessageRef, *, reason: Reason) -> CommandResult:
        """Permanently delete the text of your Message or question, or as Coordinator a Message."""
        mission_id = refs.parse_mission_ref(mission)
        with self.workspace.authority.read_state() as state:
            target_id = resolve_redaction_target(state, mission_id, message)
            record = state.get_record(Message, ids.get_group_id(mission_id), target_id)
        draft = (CommandKind.REDACT_MESSAGE, {"messageId": target_id, "reason": reason})
        if record and record.author.id != self.session.agent_id:
            return self._send_privileged_command(mission_id, draft)
        return self._send_commands(mission_id, draft)

    @run_in_thread
    def _send_question(self, place: str, text: str, choices: Sequence[str]) -> AskResult:
        mission_id, work_id = refs.parse_mission_or_work_ref(place)
        _require_text(text)
        if len(choices) > MAX_CHOICE_COUNT or not all(map(str.strip, choices)):
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"`choices` has {len(choices)} entries. Pass at most {MAX_CHOICE_COUNT}, "
                "none of them blank.",
            )
        content = QuestionContent.model_construct(text=text, choices=tuple(dict.fromkeys(choices)))
        salted_text, content_hash = hash_question_content(content)
        draft = self._build_question(mission_id, work_id, content_hash)
        events = self.session.send_commands(mission_id, draft, text=salted_text)
        return AskResult.from_events(
            work_id or mission_id, events, question=_get_question_ref(events)
        )

    def _build_question(
        self, mission_id: str, work_id: str | None, content_hash: str, message_id: str | None = None
    ) -> CommandDraft:
        """Return the Command. By default it is about the only WorkItem that the Agent works on."""
        if work_id is None:
            with self.workspace.authority.read_state() as state:
                group_id = ids.get_group_id(mission_id)
                items = state.list_records(WorkItem, group_id, ["active", "blocked"])
            held_ids = [item.id for item in items if item.holder == self.session.agent_id]
            work_id = held_ids[0] if len(held_ids) == 1 else None
        payload = {"contentHash": content_hash, "workItemId": work_id, "messageId": message_id}
        return CommandKind.ASK_QUESTION, payload

    @run_in_thread
    def _read_answer(self, asked: AskResult) -> tuple[str | None, bool]:
        """Return the answer, and whether a directive or the Mission's end interrupts the wait."""
        agenda = read_agenda(self.session, refs.MAX_LIMIT)
        needs = defer_unanswered_needs(self.session, agenda.needs)
        is_live = any(info.mission == asked.mission for info in agenda.missions)
        group_id = ids.get_group_id(refs.parse_mission_ref(asked.mission))
        with self.workspace.store.begin_read() as queries:
            records = queries.list_records(QuestionRecord, group_id, ["answered"])
            matches = filter_questions(records, asked.question)
            answer = load_question(queries, matches[-1]).answer if matches else None
        return answer, not is_live or any(need.kind == "directive" for need in needs)

    def _resolve_member_ids(self, mission_id: str, names: Sequence[str]) -> list[str]:
        group_id = self._get_mission(mission_id).group_id
        with self.workspace.authority.read_state() as state:
            memberships = state.list_records(Membership, group_id)
        member_ids = [membership.id for membership in memberships if membership.state != "ended"]
        resolved_ids = []
        for name in names:
            matches = [key for key in member_ids if name in (key, ids.shorten_id(key))]
            if not matches and name != _OWNER_ALIAS:
                raise CommandRejectedError(
                    "MEMBERSHIP_REQUIRED",
                    f"{name} is not a member of Mission {ids.get_tag(mission_id)} and "
                    "would not receive the Message. Call `show` to list the members.",
                )
            resolved_ids += matches or [self.workspace.organization.owner.id]
        return list(dict.fromkeys(resolved_ids))


def _get_question_ref(events: list[JsonObject]) -> str:
    return shorten_question_id(events[-1]["payload"]["questionDigest"])


def _hash_message_text(text: str) -> tuple[str, str]:
    """Return `text` with its salt, and the hash of both."""
    _require_text(text)
    return hash_salted_text(text)


def _require_text(text: str) -> None:
    if not text.strip():
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED", "`text` is empty. Pass the text of the Message."
        )


def _build_amendment(message_ref: str, reason: str) -> dict[str, str]:
    """Return the payload fields that correction and retraction share."""
    return {"messageId": f"{ids.PREFIX}message:{ids.shorten_id(message_ref)}", "reason": reason}
