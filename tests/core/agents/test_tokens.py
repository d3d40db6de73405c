import json

import pytest

from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.keys import decode_base64url, encode_base64url
from missiondeck.missions.service import tokens
from tests.support.missions import expect_rejection

READ_PERMISSION = {"permissions": {"db:orders": ["read"]}}


async def issue_token(team, run, operation="read", **options):
    return await team.worker.token(run, resource="db:orders", operations=[operation], **options)


def verify_issued_token(team, issued, resource="db:orders", operation="read"):
    return tokens.verify_token(team.harness.authority, issued.token, resource, operation)


async def test_token_is_limited_to_its_grants_and_the_contract(team):
    run = (await team.start_work(**READ_PERMISSION)).run
    issued = await issue_token(team, run)
    assert verify_issued_token(team, issued).budget["modelTokens"] == 1000
    for request in ({"operation": "write"}, {"resource": "db:users"}):
        with expect_rejection("AUTH_FORBIDDEN"):
            verify_issued_token(team, issued, **request)
    with expect_rejection("AUTH_FORBIDDEN", "contract"):
        await issue_token(team, run, "write")
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        await issue_token(team, run, seconds=tokens.MAX_TOKEN_LIFETIME_SECONDS + 1)
    with expect_rejection("WORK_STALE_OWNERSHIP"):
        await team.coordinator.token(run, resource="db:orders", operations=["read"])


async def test_modified_token_is_rejected(team):
    prefix, body = (
        await issue_token(team, (await team.start_work(**READ_PERMISSION)).run)
    ).token.split(".")
    token = json.loads(decode_base64url(body))
    token["grants"][0]["operations"].append("write")
    for text in (
        f"{prefix}.{encode_base64url(canonicalize_json(token))}",
        "",
        "mdcap1.é",
        "mdcap1.W10",
    ):
        with expect_rejection("AUTH_INVALID_SIGNATURE"):
            tokens.verify_token(team.harness.authority, text, "db:orders", "read")


async def advance_past_expiry(team, _):
    team.harness.clock_offset_seconds += 301


async def restart_run(team, started):
    await team.worker.checkpoint(started.run, progress="Half")
    await team.worker.start(started.work)


async def reassign_work(team, started):
    await team.coordinator.reject(started.work, reason="Too slow")
    await team.coordinator.offer(started.work, to=["dev"])


@pytest.mark.parametrize(
    ("revoke_token", "code"),
    [
        (advance_past_expiry, "WORK_LEASE_EXPIRED"),
        (restart_run, "WORK_LEASE_EXPIRED"),
        (reassign_work, "WORK_STALE_OWNERSHIP"),
        (lambda team, _: team.login("builder"), "AUTH_STALE_SESSION"),
        (
            lambda team, started: team.coordinator.cancel_work(started.work, reason="No"),
            "WORK_LEASE_EXPIRED",
        ),
        (
            lambda team, started: team.worker.record_usage(
                started.run, usage={"modelTokens": 1000}
            ),
            "BUDGET_EXCEEDED",
        ),
    ],
)
async def test_token_is_revoked(team, revoke_token, code):
    started = await team.start_work(**READ_PERMISSION)
    issued = await issue_token(team, started.run)
    await revoke_token(team, started)
    with expect_rejection(code):
        verify_issued_token(team, issued)


async def test_token_expires_with_the_execution_approval(team):
    work = await team.offer_work(risk="high_risk", **READ_PERMISSION)
    await team.worker.accept(work)
    item = team.get_work_item(work)
    team.harness.owner.grant_execution(team.harness.get_mission(item.id), item, seconds=60)
    run = (await team.worker.start(work)).run
    issued = await issue_token(team, run)
    team.harness.clock_offset_seconds += 61
    assert issued.expires_at < team.harness.now()
    with expect_rejection("APPROVAL_REQUIRED"):
        await issue_token(team, run)


async def test_command_that_contains_a_token_is_rejected(team):
    started = await team.start_work(**READ_PERMISSION)
    events_before = team.harness.workspace.list_events(team.get_work_item(started.work).id)
    token = (await issue_token(team, started.run)).token
    with expect_rejection("AUTH_FORBIDDEN", "token"):
        await team.worker.post(team.mission, f"Use {token}")
    with expect_rejection("AUTH_FORBIDDEN", "token"):
        await team.worker.checkpoint(started.run, progress=f"Got {token}")
    assert team.harness.workspace.list_events(team.get_work_item(started.work).id) == events_before
