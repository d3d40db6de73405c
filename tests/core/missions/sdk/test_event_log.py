"""A file of wire Events, and the registry that verifies them."""

import json

import pytest

from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.missions.sdk.key_registry import InvalidRegistryError
from missiondeck.missions.sources import open_source
from tests.support.sdk import COORDINATOR, EVENT_TIME, build_key_binding

OTHER_KEY = PrivateKey(b"x" * 32)


@pytest.fixture
def lines(deployment):
    """Four Events that end in `shop`'s Approval, then the first of `other`."""
    deployment.post_message("shop", "Grüße\u2028你好")
    deployment.submit_mission("shop", "sha256:" + "0" * 64)
    deployment.approve_mission("shop")
    deployment.add_mission("other")
    return deployment.build_wire_lines()


def open_with_registry(deployment, lines=None, *bindings):
    return open_source(
        deployment.write_event_file(lines, *bindings),
        SourceOptions(registry=str(deployment.registry)),
    )


def list_defects(source):
    return [(entry.line, entry.rule.removeprefix("events.")) for entry in source.list_findings()]


def test_order_duplicates_and_line_endings_are_ignored(deployment, lines):
    expected_view = open_with_registry(deployment, lines).get_view("shop")
    reformatted = [
        "\ufeff",
        *(line.replace("\n", "\r\n\r\n") for line in lines[::-1]),
        lines[1].strip(),
    ]
    source = open_with_registry(deployment, reformatted)
    assert list_defects(source) == [] and source.get_view("shop") == expected_view
    assert (
        open_with_registry(deployment, [line.replace("\n", "\r") for line in lines]).get_view(
            "shop"
        )
        == expected_view
    )
    assert (expected_view.mission.state, expected_view.approval_status) == (
        "approved",
        "unverified",
    )


def test_edited_event_is_reported_and_stops_the_replay(deployment, lines):
    lines[2] = lines[2].replace('"missionRevision": 1', '"missionRevision": 2')
    source = open_with_registry(deployment, lines)
    assert list_defects(source) == [(3, "signature"), (4, "gap")]
    assert "Event 3 of group:shop was edited" in source.list_findings()[0].message
    assert (source.get_view("shop").mission.state, source.get_view("shop").event_count) == (
        "active",
        2,
    )
    assert source.get_view("other").event_count == 1
    assert list_defects(open_source(deployment.event_file)) == []


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda line: line[:50] + "\n", "unparseable"),
        (lambda line: line.replace("{", '{"kind": "mission.cancelled", ', 1), "unparseable"),
        (lambda line: "[]\n", "unparseable"),
        (lambda line: line.replace('"sequence": 4', '"sequence": "4"'), "schema"),
        (lambda line: line.replace('"approval"', '"other"'), "payload"),
    ],
)
def test_invalid_line_is_reported_without_a_registry(deployment, lines, change, rule):
    lines[3] = change(lines[3])
    source = open_source(deployment.write_event_file(lines))
    assert list_defects(source) == [(4, rule)]
    assert source.get_view("shop").mission.state == "awaiting_approval"


def test_different_events_with_one_sequence_conflict(deployment, lines):
    source = open_source(deployment.write_event_file([*lines, lines[1].replace("Grüße", "Bye")]))
    assert list_defects(source) == [(6, "conflict")]


def test_appended_events_are_detected(deployment, lines):
    source = open_with_registry(deployment, [*lines[:3], lines[3][:40]])
    monitor = source.open_change_monitor()
    assert [(entry.rule, entry.severity) for entry in source.list_findings()] == [
        ("events.unfinished", "warning")
    ]
    with open(deployment.event_file, "a") as log:
        log.write(lines[3][40:])
    assert monitor.wait_for_change(20) and source.get_view("shop").mission.state == "approved"


def test_a_redaction_after_a_gap_still_hides_the_text(deployment):
    leaked = deployment.post_message("shop", "hunter2")
    deployment.post_message("shop", "lost")
    deployment.amend_message("shop", "redacted", leaked)
    first, second, _, fourth = deployment.build_wire_lines()
    assert [
        message.text
        for message in open_with_registry(deployment, [first, second, fourth]).list_messages("shop")
    ] == [None]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (build_key_binding(OTHER_KEY), "not in the registry"),
        (
            build_key_binding(principal={"type": "service", "id": "urn:test:another"}),
            "not the key of",
        ),
        (build_key_binding(validFrom="2026-03-01T09:00:01Z"), "not valid at"),
        (
            build_key_binding(
                validityHistory=[{"sequence": 1, "recordedAt": EVENT_TIME, "revokedAt": EVENT_TIME}]
            ),
            "not valid",
        ),
    ],
)
def test_only_a_valid_authority_key_is_accepted(deployment, key, message):
    source = open_with_registry(deployment, None, key)
    assert not source.get_mission_versions() and message in source.list_findings()[0].message


def test_an_agent_cannot_accept_its_own_events(deployment):
    source = open_with_registry(
        deployment,
        deployment.build_wire_lines(OTHER_KEY, COORDINATOR),
        build_key_binding(OTHER_KEY, COORDINATOR),
    )
    assert list_defects(source) == [(1, "signature")]


def test_revocation_applies_to_an_open_source(deployment):
    source = open_with_registry(deployment)
    assert source.get_mission_versions()
    revoked = build_key_binding(
        validityHistory=[{"sequence": 1, "recordedAt": EVENT_TIME, "revokedAt": EVENT_TIME}]
    )
    deployment.registry.write_text(json.dumps({"organizationId": "urn:us", "bindings": [revoked]}))
    assert not source.get_mission_versions()


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ([build_key_binding(publicKey="short")], "not 32 bytes"),
        (
            [build_key_binding(), build_key_binding(publicKey=OTHER_KEY.public_key.base64url)],
            "two different keys",
        ),
        ([build_key_binding(), build_key_binding(keyId="urn:test:alias")], "repeats the key"),
        ([build_key_binding(validFrom="March")], "bindings.0.validFrom"),
    ],
)
def test_invalid_registry_is_rejected(deployment, bindings, message):
    with pytest.raises(InvalidRegistryError, match=message):
        open_with_registry(deployment, None, *bindings).get_mission_versions()
