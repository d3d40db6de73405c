"""The parts of a scope that a snapshot does not cover. An all-clear requires there to be none."""

from missiondeck.projection.rows import CacheProblem, Snapshot
from missiondeck.text import format_count


def list_coverage_gaps(snapshot: Snapshot) -> list[str]:
    """Return a phrase for each kind of gap. No phrase contains an agent's text.

    A gap counts even if the user has hidden its row.
    """
    counts = {
        "problem": sum(not isinstance(problem, CacheProblem) for problem in snapshot.problems),
        "offline store": sum(row.kind == "offline" for row in snapshot.inbox),
        "unverified Mission": count_unverified_missions(snapshot),
    }
    gaps = [format_count(count, noun) for noun, count in counts.items() if count]
    return [*gaps, "scan in progress"] if snapshot.progress else gaps


def count_unverified_missions(snapshot: Snapshot) -> int:
    return sum(row.has_unverified_signatures for row in snapshot.missions)


def format_coverage_warning(snapshot: Snapshot) -> str | None:
    """Return the sentence that replaces an all-clear, or None if everything was checked."""
    gaps = list_coverage_gaps(snapshot)
    return f"Not everything was checked: {', '.join(gaps)}." if gaps else None
