"""Add the verdict of the go/no-go poll to each `approve` row."""

from collections.abc import Callable, Hashable, Sequence

from missiondeck.projection.indexers.missions import MissionIndexer
from missiondeck.projection.indexers.receipts import ReceiptIndexer, get_proof_root
from missiondeck.projection.rows import InboxRow, PollResult
lazy from missiondeck.projection.indexers.submission_poller import (
    PollInputs,
    SubmissionPoller,
)

# How long a new `approve` row waits for its verdict, so that its alert can include it.
_VERDICT_TIMEOUT_SECONDS = 0.5
_LABELS_BY_VERDICT = {"go": "GO", "no_go": "NO-GO"}


class VerdictIndexer:
    def __init__(
        self, roots: Sequence[str], missions: MissionIndexer, receipts: ReceiptIndexer
    ) -> None:
        self.on_change: Callable[[], None] | None = None  # If set, polls run on threads.
        self.have_files_changed = False
        self._roots = roots
        self._missions = missions
        self._receipts = receipts
        self._pollers: dict[Hashable, SubmissionPoller] = {}
        self._row_inputs: object = None
        self._rows: tuple[InboxRow, ...] = ()

    @property
    def needs_receipt_index(self) -> bool:
        return any(
            reader.state and reader.state.submissions and self.has_index_of(reader.name)
            for reader in self._missions.readers.values()
        )

    @property
    def pollers(self) -> list[SubmissionPoller]:
        return list(self._pollers.values())

    def request_polls(self) -> None:
        """Poll where an input may have changed. The receipt index must be current."""
        previous_pollers, self._pollers = self._pollers, {}
        for key, reader in self._missions.readers.items():
            if not ((source := reader.source) and (state := reader.state) and state.submissions):
                continue
            receipts = self._receipts
            index = receipts.index if self.has_index_of(reader.name) else None
            inputs = PollInputs(
                source, state.submissions, index, receipts.version, receipts.summary.inbox_rows
            )
            poller = previous_pollers.pop(key, None)
            known_ids = poller.inputs.submissions.keys() if poller else set()
            if poller is None or self.have_files_changed or inputs != poller.inputs:
                poller = poller or SubmissionPoller(inputs, self.on_change)
                poller.request_poll(inputs)
                if not inputs.submissions.keys() <= known_ids:
                    poller.wait_for_results(_VERDICT_TIMEOUT_SECONDS)
            self._pollers[key] = poller
        self.have_files_changed = False
        for poller in previous_pollers.values():
            poller.close()

    def get_inbox_rows(self) -> tuple[InboxRow, ...]:
        """Return the Missions' inbox rows, with the verdicts that are known."""
        summary = self._missions.summary
        result_maps = [poller.results for poller in self._pollers.values()]
        if (summary, result_maps) != self._row_inputs:
            self._row_inputs = summary, result_maps
            revisions = {row.id: row.revision for row in summary.rows}
            results = {
                mission_id: result
                for result_map in result_maps
                for mission_id, result in result_map.items()
                if result.revision in (None, revisions.get(mission_id))
            }
            self._rows = tuple(
                apply_poll_result(row, results.get(row.subject)) if row.kind == "approve" else row
                for row in summary.inbox_rows
            )
        return self._rows

    def close(self) -> None:
        while self._pollers:
            self._pollers.popitem()[1].close()

    def has_index_of(self, source_name: str) -> bool:
        """Return whether the Deck's receipt index equals that of the workspace `source_name`."""
        return source_name in self._roots and get_proof_root(self._roots) == source_name


def apply_poll_result(row: InboxRow, result: PollResult | None) -> InboxRow:
    if result is None:
        return row._replace(reason=f"not polled yet · {row.reason}")
    reason = " · ".join(filter(None, (_LABELS_BY_VERDICT[result.verdict], result.summary)))
    return row._replace(reason=reason, verdict=result.verdict, size=result.size)
