import pytest

from missiondeck.missions.owner import KEY_CACHE_SECONDS, OwnerKeyCache
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.setup import init_workspace
from tests.support.missions import PASSPHRASE


@pytest.fixture
def clock_values():
    return [1000.0]


@pytest.fixture
def key_cache(harness, clock_values):
    key_cache = OwnerKeyCache(lambda: clock_values[-1])
    key_cache.unlock_owner(harness.workspace, PASSPHRASE)
    return key_cache


def test_cached_key_cannot_approve_or_cancel(harness, key_cache):
    assert key_cache.get_cached_owner(harness.workspace, CommandKind.POST_MESSAGE)
    for kind in (
        CommandKind.APPROVE_MISSION,
        CommandKind.GRANT_EXECUTION,
        CommandKind.CANCEL_MISSION,
        CommandKind.CANCEL_WORK,
    ):
        assert key_cache.get_cached_owner(harness.workspace, kind) is None


def test_cached_key_expires_despite_use_or_clock_rollback(harness, key_cache, clock_values):
    clock_values.append(1000 + KEY_CACHE_SECONDS - 1)
    assert key_cache.get_cached_owner(harness.workspace, CommandKind.POST_MESSAGE)
    for timestamp in (1000 + KEY_CACHE_SECONDS, 1001):
        clock_values.append(timestamp)
        assert key_cache.get_cached_owner(harness.workspace, CommandKind.POST_MESSAGE) is None


def test_cached_key_requires_a_matching_pin(key_cache, tmp_path):
    with init_workspace(tmp_path / "other", "other", key_file=tmp_path / "key") as other:
        assert key_cache.get_cached_owner(other, CommandKind.POST_MESSAGE) is None
