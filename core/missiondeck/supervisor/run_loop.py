"""The steps that every role shares: turns, replies, questions, checks and the submission."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from missiondeck.agents.submission import submit_commit
from missiondeck.bridge.git.check_report import ExecutedCheck, read_log_tail
from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.bridge.mission_receipts import try_write_receipt_files
from missiondeck.missions.domain.records import QuestionRecord
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.question_texts import load_question
from missiondeck.runs.records import RunState
from missiondeck.supervisor import prompts
from missiondeck.supervisor.context import (
    MissionRecords,
    RunFaultError,
    SupervisorContext,
    run_cancellable,
)
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.owner_input import collect_owner_input, read_needs
from missiondeck.supervisor.turns import AgentTurns

# How often failed checks are returned to the agent. The result is then submitted as a no-go.
MAX_CHECK_RETRY_COUNT = 3

_LOG_TAIL_BYTES = 8000
_MAX_REPLY_LENGTH = 4000


class RunLoop(ABC):
    """Derives each step from the store and the run's record, so it can start after any crash."""

    def __init__(self, context: SupervisorContext, handle: RunHandle) -> None:
        self.context, self.handle = context, handle
        self.workspace = context.workspace
        self.agent = context.get_agent(handle.run.identity)
        self.turns = AgentTurns(context, handle)
        # The last tree that was checked, so that submitting it runs no check again.
        self._results_by_tree: dict[str, list[ExecutedCheck]] = {}

    async def advance_run(self) -> RunState:
        """Take steps until the run has to wait, and return the state in which it waits."""
        try:
            while True:
                records = await self.context.read_mission(self.handle.run.mission_id)
                if not records.mission.is_live:
                    return "finished"
                if self.handle.progress.is_reply_pending:
                    await read_needs(self.context, self.handle.run)  # Updates its Membership epoch.
                    await self._pass_on_reply(records)
                # After the read, so that a change request in `records` is always queued.
                await collect_owner_input(self.context, self.handle)
                if state := await self.take_step(records):
                    return state
        finally:
            await self.turns.close()
            await self.release_work()

    @abstractmethod
    async def take_step(self, records: MissionRecords) -> RunState | None:
        """Take one step. Return a state to wait in, or None to take another."""

    @abstractmethod
    async def charge_usage(self) -> None: ...

    @abstractmethod
    async def release_work(self) -> None:
        """Charge the remaining usage, and give up any lease. This must not raise."""

    async def run_turn(
        self, records: MissionRecords, contract: str, extra_prompts: Sequence[str] = ()
    ) -> bool:
        """Run one turn, and pass its reply or question on. Return whether it was completed."""
        is_completed = await self.turns.run_turn(contract, extra_prompts)
        await self.charge_usage()
        if is_completed:
            await self._pass_on_reply(records)
        return is_completed

    async def _pass_on_reply(self, records: MissionRecords) -> None:
        handle = self.handle
        message = handle.progress.last_message.strip()
        question = prompts.find_question(message)
        try:
            if question:
                # A supervisor that was killed may have asked it already.
                if not await asyncio.to_thread(self._has_asked, records, question):
                    await self.agent.ask(records.tag, question)
                handle.update_progress(is_asking=True)
            elif handle.progress.requires_reply and message:
                await self.agent.post(records.tag, message[:_MAX_REPLY_LENGTH])
        except CommandRejectedError as error:  # Such as for a limit on Messages.
            if question:  # The work is unfinished, so it must not be submitted.
                handle.update_progress(is_reply_pending=False)
                raise RunFaultError(
                    "question",
                    f"{handle.run.agent} asked a question that could not be posted: {error}",
                    f"Read it in `missiondeck runs logs {handle.run.id}`. To answer, run: "
                    f"missiondeck runs resume {handle.run.id} --message TEXT",
                ) from error
            handle.write_notice(f"The agent's reply was not posted: {error}")
        handle.update_progress(requires_reply=False, is_reply_pending=False)
        await handle.save_run()

    def _has_asked(self, records: MissionRecords, text: str) -> bool:
        with self.workspace.store.begin_read() as queries:
            return any(
                record.asker == self.handle.run.identity
                and load_question(queries, record).text == text
                for record in queries.list_records(
                    QuestionRecord, records.mission.group_id, ["open"]
                )
            )

    async def run_checks[Result](
        self, function: Callable[[CheckObserver], Result], *, reuses_results: bool = False
    ) -> Result:
        """Call `function`, which runs checks with the observer that it is given, in a thread."""
        loop, handle = asyncio.get_running_loop(), self.handle
        if not reuses_results:
            self._results_by_tree.clear()

        def call_with_observer(is_cancelled: Callable[[], bool]) -> Result:
            observer = CheckObserver(
                on_start=partial(loop.call_soon_threadsafe, handle.set_state, "checking"),
                is_cancelled=is_cancelled,
                results_by_tree=self._results_by_tree,
            )
            return function(observer)

        handle.set_state("checking")
        async with self.context.check_slots:
            return await run_cancellable(call_with_observer)

    def return_failures(self, checks: Sequence[ExecutedCheck], advice: str) -> bool:
        """Queue the failures in `checks` as a prompt, if a retry remains. Return whether so."""
        handle = self.handle
        for check in checks:
            handle.write_notice(f"Check: {check.summary}")
        failures = [
            (check.summary, read_log_tail(self.workspace.blobs, check, _LOG_TAIL_BYTES))
            for check in checks
            if not check.has_passed
        ]
        progress = handle.progress
        has_retry = progress.failed_check_count < MAX_CHECK_RETRY_COUNT
        if not failures or not has_retry or progress.submits_without_turn:
            return False
        handle.add_prompt(prompts.format_check_failures(failures, advice))
        handle.update_progress(failed_check_count=progress.failed_check_count + 1)
        return True

    async def submit_mission(self) -> None:
        mission_id = self.handle.run.mission_id
        await self.run_checks(
            lambda observer: submit_commit(self.agent.session, mission_id, observer),
            reuses_results=True,
        )
        await asyncio.to_thread(try_write_receipt_files, self.workspace, mission_id)
        self.handle.write_notice(f"Submitted Mission {ids.get_tag(mission_id)} for review.")
