from datetime import datetime

from missiondeck.common.timestamps import (
    format_timestamp,
    format_unix_seconds,
    parse_rfc3339_seconds,
)


def test_timestamp_is_formatted_in_utc():
    moment = datetime.fromisoformat("2026-09-07T12:00:00.123456+02:00")
    assert format_timestamp(moment) == "2026-09-07T10:00:00.123Z"
    assert format_timestamp(moment, "seconds") == "2026-09-07T10:00:00Z"


def test_unix_seconds_are_truncated():
    assert format_unix_seconds(5.9) == "1970-01-01T00:00:05Z"


def test_leap_second_equals_the_following_second():
    assert parse_rfc3339_seconds("1970-01-01t00:00:60z") == 60
