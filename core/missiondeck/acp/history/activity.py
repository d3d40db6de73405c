"""The time of the last sign of work in an ACP folder."""

import time

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE
from missiondeck.common.filesystem import read_stat_fingerprint

# A copy or a checkout writes all of a folder's files within this interval, in any order.
_COPY_DURATION_NS = 500_000_000


def read_last_edit_time(collaboration: Collaboration) -> float:
    """Return the Unix time of the last write to a document since the last event, or 0."""
    mtimes_ns = {
        name: fingerprint.mtime_ns
        for name, path in collaboration.get_declared_paths().items()
        if (fingerprint := read_stat_fingerprint(path))
    }
    log_mtime_ns = mtimes_ns.pop(EVENT_LOG_FILE, 0)
    latest_ns = max(mtimes_ns.values(), default=0)
    return min(latest_ns / 1e9, time.time()) if latest_ns > log_mtime_ns + _COPY_DURATION_NS else 0
