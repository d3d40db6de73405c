"""The Scheduler's policy: the order of WorkItems in a Group, and each Group's share of turns."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.missions.protocol.contract import Urgency

_HOUR_MILLISECONDS = 3_600_000
# How long a WorkItem yields to newer critical work. This bound is the aging rule.
_MAX_WAIT_HOURS: dict[Urgency, int] = {"critical": 0, "high": 8, "normal": 24, "routine": 72}
# A WorkItem is ordered as if critical work had been planned this long before its deadline.
_DEADLINE_LEAD_HOURS = 4
_URGENCY_WEIGHTS: dict[Urgency, int] = {"routine": 1, "normal": 2, "high": 4, "critical": 8}
# The weight doubles for each of these periods within which the deadline falls.
_DEADLINE_PERIOD_HOURS = (24, 1)
MAX_WEIGHT = _URGENCY_WEIGHTS["critical"] << len(_DEADLINE_PERIOD_HOURS)


class GroupBacklog[T](NamedTuple):
    # Each need in order, with its weight.
    needs: Iterator[tuple[T, int]]
    # The times of the Agent's last `MAX_WEIGHT` or fewer actions in the Group, oldest first.
    turn_times: Sequence[str]


def compute_due_time(urgency: Urgency, planned_at: str, deadline: str | None) -> int:
    """Return the key, in Unix milliseconds, by which the WorkItems of one Group are ordered."""
    due_time = _to_milliseconds(planned_at) + _MAX_WAIT_HOURS[urgency] * _HOUR_MILLISECONDS
    if deadline is None:
        return due_time
    return min(due_time, _to_milliseconds(deadline) - _DEADLINE_LEAD_HOURS * _HOUR_MILLISECONDS)


def compute_weight(urgency: Urgency, deadline: str, now: str) -> int:
    """Return a weight from 1 to `MAX_WEIGHT`."""
    remaining_hours = (_to_milliseconds(deadline) - _to_milliseconds(now)) / _HOUR_MILLISECONDS
    doublings = sum(remaining_hours <= hours for hours in _DEADLINE_PERIOD_HOURS)
    return _URGENCY_WEIGHTS[urgency] << doublings


def interleave_by_weight[T](backlogs: Sequence[GroupBacklog[T]]) -> Iterator[T]:
    """Yield the needs of `backlogs` by weighted fair queuing over the Agent's recent turns.

    The next need is from the Group that has had the fewest turns for its weight. The window is as
    long as the sum of the weights, so every waiting Group gets a turn within that many.
    """
    heads = {
        index: head for index, entry in enumerate(backlogs) if (head := next(entry.needs, None))
    }
    turns = ((time, index) for index in heads for time in backlogs[index].turn_times)
    window = heapq.nlargest(sum(weight for _, weight in heads.values()) - 1, turns)
    turn_counts = Counter(index for _, index in window)

    def get_sort_key(index: int) -> tuple[float, Sequence[str], int]:
        return (turn_counts[index] + 1) / heads[index][1], backlogs[index].turn_times[-1:], index

    queue = sorted(map(get_sort_key, heads))
    while queue:
        index = heapq.heappop(queue)[-1]
        yield heads[index][0]
        turn_counts[index] += 1
        if head := next(backlogs[index].needs, None):
            heads[index] = head
            heapq.heappush(queue, get_sort_key(index))


def _to_milliseconds(timestamp: str) -> int:
    return round(timestamps.to_unix_seconds(timestamp) * 1000)
