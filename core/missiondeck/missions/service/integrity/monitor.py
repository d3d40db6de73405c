"""Keeps the faults of a whole workspace current, within a CPU budget."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.faults import IntegrityFault
from missiondeck.missions.service.integrity.verifier import Verifier

# An edit need not change a Mission's version, so all scopes are verified again, in at most this
# fraction of the time.
_SWEEP_TIME_FRACTION = 0.001
_MIN_SWEEP_INTERVAL_SECONDS = 4
# A changed tree that takes longer than this to verify gets only a fraction of the time.
_SLOW_VERIFICATION_SECONDS = 0.1
_SLOW_TREE_TIME_FRACTION = 0.05


class _ScopeResult(NamedTuple):
    versions: list[Hashable]
    faults: list[IntegrityFault]
    # The earliest time at which a change of `versions` causes another verification.
    throttled_until: float


class IntegrityMonitor:
    def __init__(self, verifier: Verifier, clock: Callable[[], float] = time.monotonic) -> None:
        self._verifier = verifier
        self._clock = clock
        self._results: dict[str, _ScopeResult] = {}
        self._next_sweep_at = -math.inf

    def list_faults(
        self, mission_versions: Mapping[str, Hashable], archived_ids: Iterable[str] = ()
    ) -> list[IntegrityFault]:
        """Return the unacknowledged faults. The first call verifies every scope in use."""
        versions: dict[str, list[Hashable]] = defaultdict(list)
        for mission_id, version in mission_versions.items():
            versions[ids.get_root_tag(mission_id)].append(version)
        started_at, started_cpu_time = self._clock(), time.thread_time()
        if is_sweep := started_at >= self._next_sweep_at:
            is_first_sweep, self._results = not self._results, {}
            scopes = self._verifier.list_scopes()
        else:
            scopes = sorted(self._results.keys() | versions.keys())
        archived_scopes = set(map(ids.get_root_tag, archived_ids))
        scopes = [scope for scope in scopes if scope not in archived_scopes]
        for scope in scopes:
            result = self._results.get(scope)
            if result is None or (
                started_at >= result.throttled_until
                and (result.faults or result.versions != versions[scope])
            ):
                self._results[scope] = self._verify_scope(scope, versions[scope])
        if is_sweep:
            # The first sweep may replay whole histories, so it does not predict the next.
            cpu_seconds = 0 if is_first_sweep else time.thread_time() - started_cpu_time
            interval = max(_MIN_SWEEP_INTERVAL_SECONDS, cpu_seconds / _SWEEP_TIME_FRACTION)
            self._next_sweep_at = started_at + interval
        faults = (fault for scope in scopes for fault in self._results[scope].faults)
        return [fault for fault in faults if not fault.is_acknowledged]

    def _verify_scope(self, scope: str, versions: list[Hashable]) -> _ScopeResult:
        started_cpu_time = time.thread_time()
        faults = self._verifier.verify_scope(scope)
        cpu_seconds = time.thread_time() - started_cpu_time
        is_slow = cpu_seconds > _SLOW_VERIFICATION_SECONDS
        delay = cpu_seconds / _SLOW_TREE_TIME_FRACTION if is_slow else 0
        return _ScopeResult(versions, faults, self._clock() + delay)
