"""Infers the range of events for which a document had its current content.

Programs cannot set a file's ctime, so the content is unchanged since that time. A document whose
ctime precedes an event therefore had the same content when the event was logged.
"""

import hashlib
import os
from bisect import bisect_left
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE, PROTOCOL_FILE
from missiondeck.acp.validation.events import AcpEvent

# Event timestamps are truncated to seconds, and are taken shortly before the write.
CLOCK_TOLERANCE_SECONDS = 2


class VersionObservation(NamedTuple):
    """The content that document `name` had at each event from `first_seq` to `last_seq`.

    If it was written after the latest event, that range is empty until it is observed again.
    """

    name: str
    digest: str
    ctime_ns: int
    first_seq: int
    last_seq: int
    observed_seq: int
    """The latest seq at the first observation."""
    last_event_hash: str
    """The hash of event `last_seq`, which detects a different log at the same path."""

    def has_overlap(self, start_seq: int, end_seq: float) -> bool:
        """Return whether the content existed at any time from `start_seq` to `end_seq`."""
        created_seq = min(self.first_seq, self.observed_seq + 0.5)
        return created_seq <= end_seq and max(self.last_seq, created_seq) >= start_seq


def hash_event(event: AcpEvent) -> str:
    identity = ascii((event.seq, event.sender, event.name, event.at.isoformat(), event.summary))
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def is_from_same_log(observation: VersionObservation, collaboration: Collaboration) -> bool:
    events = collaboration.events
    return observation.last_seq <= len(events) and observation.last_event_hash == hash_event(
        events[observation.last_seq - 1]
    )


def observe_documents(
    collaboration: Collaboration, previous_by_name: dict[str, VersionObservation]
) -> list[VersionObservation]:
    """Return an observation of each current document.

    For an unchanged document, this extends its entry in `previous_by_name`.
    """
    events = collaboration.events
    log_stat = stat_document(collaboration, EVENT_LOG_FILE)
    # After an invalid event, or one appended since the read, the documents' seq is unknown.
    if collaboration.log_error or not events or log_stat is None:
        return []
    latest_seq, event_hash = len(events), hash_event(events[-1])
    is_log_unchanged = log_stat.st_size == len(collaboration.documents[EVENT_LOG_FILE])
    # File times cannot be compared with event times in a copied folder, or under clock skew.
    has_consistent_clock = (
        abs(events[-1].at.timestamp() - log_stat.st_ctime) <= CLOCK_TOLERANCE_SECONDS
    )
    observations = []
    for name, content in collaboration.documents.items():
        if (
            name in (PROTOCOL_FILE, EVENT_LOG_FILE)
            or (file_stat := stat_document(collaboration, name)) is None
        ):
            continue
        digest, previous = hashlib.sha256(content).hexdigest(), previous_by_name.get(name)
        if previous and (previous.digest, previous.ctime_ns) == (digest, file_stat.st_ctime_ns):
            observations.append(previous._replace(last_seq=latest_seq, last_event_hash=event_hash))
            continue
        if not is_log_unchanged:
            continue
        first_seq = latest_seq + 1
        if file_stat.st_ctime_ns <= log_stat.st_ctime_ns and (has_consistent_clock or previous):
            first_seq = latest_seq
            if has_consistent_clock:
                earlier_event_count = bisect_left(
                    events, file_stat.st_ctime, key=lambda event: event.at.timestamp()
                )
                first_seq = min(first_seq, earlier_event_count + 1)
        first_seq = max(first_seq, previous.last_seq + 1 if previous else 1)
        observations.append(
            VersionObservation(
                name, digest, file_stat.st_ctime_ns, first_seq, latest_seq, latest_seq, event_hash
            )
        )
    return observations


def stat_document(collaboration: Collaboration, name: str) -> os.stat_result | None:
    try:
        return os.stat(collaboration.paths[name])
    except KeyError, OSError:
        return None
