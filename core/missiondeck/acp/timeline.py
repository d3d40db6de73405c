"""Random access to the states of a log. The log is replayed once, so a step's cost is bounded."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE, REVIEW_FILE
from missiondeck.acp.preconditions import AcpOperationError
from missiondeck.acp.turns import format_next_action, get_next_step
from missiondeck.acp.validation.events import AcpEvent
from missiondeck.acp.validation.reviews import ReviewEntry, parse_reviews
from missiondeck.acp.validation.state_machine import CollaborationState, apply_event

MAX_THREAD_LENGTH = 20


class TimelineStep(NamedTuple):
    event: AcpEvent
    state: CollaborationState
    """The state immediately after `event`."""
    progress_phase: str | None
    """The phase, or the last phase before `blocked`."""
    next_action: str
    """The next action of the awaited participants, which is the same for all of them."""
    thread: list[AcpEvent]
    """The nearest `MAX_THREAD_LENGTH` events in the `reply_to` chain, oldest first."""
    replies: list[AcpEvent]
    """The first `MAX_THREAD_LENGTH` direct replies."""
    omitted_reply_count: int
    review: ReviewEntry | None
    """The review for `event` in the current review.md."""
    response_seconds: float | None
    """The time for which the sender was awaited; None if it was not awaited."""
    total_response_seconds: dict[str, float]
    """The sum of `response_seconds` up to this step, by participant."""

    @property
    def is_thread_truncated(self) -> bool:
        """Whether the `reply_to` chain continues before `thread`."""
        return bool(self.thread and self.thread[0].reply_to)


class Timeline:
    """The steps 1 to `len(timeline)`. For an invalid log, `log_error` is the first error."""

    def __init__(self, collaboration: Collaboration) -> None:
        self.collaboration = collaboration
        self.log_error = collaboration.log_error
        self._reviews = parse_reviews(collaboration.get_text(REVIEW_FILE))
        self._states = [CollaborationState()]
        self._replies: dict[int | None, list[AcpEvent]] = defaultdict(list)
        self._cumulative_seconds = {name: [(0, 0.0)] for name in collaboration.participants}
        participants = frozenset(collaboration.participants)
        for event in collaboration.events:
            self._states.append(
                apply_event(self._states[-1], event, participants, collaboration.version)
            )
            self._replies[event.reply_to].append(event)
            if response_seconds := self.get_response_seconds(event.seq):
                totals = self._cumulative_seconds[event.sender]
                totals.append((event.seq, totals[-1][1] + response_seconds))
        self._last_unblocked_seq = sum(state.phase != "blocked" for state in self._states) - 1

    def __len__(self) -> int:
        return len(self.collaboration.events)

    @property
    def invalid_line(self) -> str | None:
        """The text of the line that `log_error` refers to."""
        if self.log_error is None or self.log_error.line is None:
            return None
        line_number = self.log_error.line
        return self.collaboration.get_text(EVENT_LOG_FILE).split("\n", line_number)[line_number - 1]

    def get_state(self, seq: int) -> CollaborationState:
        return self._states[seq]

    def get_response_seconds(self, seq: int) -> float | None:
        """Return how long the sender of event `seq` was awaited, or None if not applicable."""
        before, event = self._states[seq - 1], self.collaboration.events[seq - 1]
        if before.waiting_since is None or event.sender not in before.waiting_for:
            return None
        # If the sender's wait continues after the event, a later event accounts for that time.
        after = self._states[seq]
        if (
            after.waiting_since == before.waiting_since != event.at
            and event.sender in after.waiting_for
        ):
            return None
        return (event.at - before.waiting_since).total_seconds()

    def step(self, seq: int) -> TimelineStep:
        """Return the step for event `seq`. Raise `AcpOperationError` if it is out of range."""
        if not 1 <= seq <= len(self):
            raise AcpOperationError(self._format_range_error(seq))
        collaboration, state = self.collaboration, self._states[seq]
        event = collaboration.events[seq - 1]
        is_current = seq == len(self) and self.log_error is None
        participant = state.waiting_for[0] if state.waiting_for else event.sender
        return TimelineStep(
            event,
            state,
            self._states[min(seq, self._last_unblocked_seq)].phase,
            format_next_action(
                collaboration,
                get_next_step(collaboration, state, participant, is_current=is_current),
            ),
            self._get_thread(event),
            self._replies.get(seq, [])[:MAX_THREAD_LENGTH],
            max(0, len(self._replies.get(seq, [])) - MAX_THREAD_LENGTH),
            self._reviews.get(seq) if event.name == "review_submitted" else None,
            self.get_response_seconds(seq),
            {
                name: totals[bisect_right(totals, (seq + 1,)) - 1][1]
                for name, totals in self._cumulative_seconds.items()
            },
        )

    def _get_thread(self, event: AcpEvent) -> list[AcpEvent]:
        thread: list[AcpEvent] = []
        while event.reply_to and len(thread) < MAX_THREAD_LENGTH:
            event = self.collaboration.events[event.reply_to - 1]
            thread.append(event)
        return thread[::-1]

    def _format_range_error(self, seq: int) -> str:
        valid_range = f"the steps are 1 to {len(self)}" if len(self) else "there are no steps"
        cause = (
            f", because {self.log_error.location}: {self.log_error.message}"
            if self.log_error
            else ""
        )
        return f"there is no step {seq}; {valid_range}{cause}"
