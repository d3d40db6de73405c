"""The official SDK's deployments, in the commands and in the console."""

import json
import shlex
from importlib.util import find_spec

import pytest

from missiondeck.missions.sources import open_source
from tests.support.console import start_console
from tests.support.postgres import PASSWORD, PASSWORD_ROLE
from tests.support.programs import run_cli, run_cli_json
from tests.support.sdk import (
    AWAITING_MISSION_ID,
    PASSPHRASE,
    DeploymentBuilder,
    copy_sdk_corpus,
    create_owner_key,
    load_state_into_postgres,
)

HAS_SDK = find_spec("missionweaveprotocol") is not None
needs_sdk = pytest.mark.skipif(not HAS_SDK, reason="the MissionWeave SDK cannot be imported")


@pytest.fixture
def deployment(tmp_path):
    deployment = DeploymentBuilder(tmp_path)
    deployment.add_mission("shop")
    deployment.submit_mission("shop", deployment.add_work_item("shop", "build", b"built"))
    return deployment


def read_all_files(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_status_lists_valid_missions_and_check_reports_the_invalid_one(deployment):
    deployment.approve_mission("shop")
    deployment.add_mission("odd", parent="shop")["status"] = "paused"
    (shop,) = run_cli_json("status", deployment.write_database())["missions"]
    assert (shop["state"], shop["approval"], shop["eventCount"]) == ("approved", "unverified", 3)
    findings = run_cli_json("check", deployment.database, expected_exit_code=2)["findings"]
    (finding,) = (finding for finding in findings if finding["severity"] == "error")
    assert "Mission odd cannot be shown" in finding["message"]
    assert (
        "stores no human's key"
        in run_cli("mission", "show", "shop", "--source", deployment.database).stdout
    )
    assert run_cli_json("mission", "list", "--source", deployment.database)["unreadable"] == ["odd"]


def test_record_is_rejected_with_the_reason(deployment):
    deployment.approve_mission("shop")
    error = run_cli_json(
        "record", "shop", "--source", deployment.write_database(), expected_exit_code=2
    )["error"]
    assert "nobody could verify" in error["message"]


def test_check_reports_the_line_of_an_edited_event(deployment):
    first, second = deployment.build_wire_lines()
    log = deployment.write_event_file(
        [first, second.replace('"missionRevision": 1', '"missionRevision": 7')]
    )
    (finding,) = run_cli_json(
        "check", log, "--registry", deployment.registry, expected_exit_code=2
    )["findings"]
    assert (finding["rule"], finding["file"], finding["line"]) == ("events.signature", str(log), 2)
    assert f"{log}:2" in run_cli("status", log, "--registry", deployment.registry).stdout
    review_result = run_cli("review", "shop", "--source", log, "--registry", deployment.registry)
    assert "was edited" in review_result.stderr and "NO-GO  events" in review_result.stdout
    assert [
        finding["rule"] for finding in run_cli_json("check", log, expected_exit_code=1)["findings"]
    ] == ["events.unverified"]
    assert (
        "not signed"
        in run_cli("check", deployment.write_database(), "--registry", deployment.registry).stderr
    )


def test_a_password_reaches_no_output_and_no_file(deployment, postgres, home):
    load_state_into_postgres(postgres, json.dumps(deployment.state))
    url = postgres.get_url(f"{PASSWORD_ROLE}:{PASSWORD}")
    artifacts = ("--artifacts", deployment.directory / "artifacts")
    assert run_cli_json("review", "shop", "--source", url, *artifacts)["go"]
    runs = [
        run_cli("status", url, "--json"),
        run_cli("search", "shop", url),
        run_cli("mission", "show", "shop", "--source", url),
        run_cli("review", "shop", "--source", url, *artifacts),
        run_cli("review", "shop", url),
        run_cli("review", url, "--source", url),
        run_cli("review", "shop", "--source", f"host=db password={PASSWORD}"),
        run_cli("status", url.replace("postgresql", "mysql")),
    ]
    assert [result.returncode for result in runs] == [0] * 4 + [2] * 4
    assert not [result for result in runs if PASSWORD in result.stdout + result.stderr]
    assert PASSWORD.encode() not in read_all_files(home)


async def test_console_watches_a_database_and_drops_redacted_text(deployment, home):
    message_id = deployment.post_message("shop", "the key is hunter2")
    async with start_console(deployment.write_database()) as ui:
        await ui.wait_for_text("APPROVE", "Shop")
        assert await ui.context.deck.search("hunter2")
        deployment.amend_message("shop", "redacted", message_id)
        deployment.approve_mission("shop")
        deployment.write_database()
        await ui.press_keys("2")
        await ui.wait_for_text("? unverified", "the SDK says approved")
        await ui.wait_until(lambda: ui.context.snapshot.missions[0].approval == "unverified")
        assert not await ui.context.deck.search("hunter2")
    assert b"hunter2" not in read_all_files(home)


@pytest.mark.skipif(HAS_SDK, reason="the MissionWeave SDK can be imported")
async def test_without_the_sdk_each_interface_explains_how_to_sign(deployment):
    source = ("--source", deployment.write_database())
    result = run_cli("request-changes", "shop", "--revision", 1, "--message", "No", *source)
    assert result.returncode == 2 and "Install the SDK" in result.stderr
    assert "Install the SDK" in run_cli("review", "shop", *source).stdout
    async with start_console(deployment.database) as ui:
        await ui.wait_for_text("APPROVE")
        await ui.press_keys("enter")
        await ui.wait_for_text("Not verified", "which is not installed")
        await ui.press_keys("s")
        await ui.wait_for_text("What cannot be verified here")
        assert "A approve" not in ui.screen_text


@needs_sdk
def test_the_command_that_review_prints_approves(tmp_path):
    database = copy_sdk_corpus(tmp_path) / "awaiting.sqlite"
    review_output = run_cli("review", AWAITING_MISSION_ID, "--source", database).stdout
    _, *approve = shlex.split(
        review_output.partition("To sign exactly this:")[2].replace("\\\n", "")
    )
    assert "--key FILE" in run_cli(*approve).stderr
    create_owner_key()
    assert "does not unlock" in run_cli(*approve, "--passphrase-stdin", stdin="wrong").stderr
    assert run_cli_json(*approve, "--passphrase-stdin", stdin=PASSPHRASE)["missionRevision"] == 19


@needs_sdk
async def test_changes_are_requested_from_the_console(tmp_path):
    database = copy_sdk_corpus(tmp_path) / "awaiting.sqlite"
    create_owner_key()
    async with start_console(database) as ui:
        await ui.wait_for_text("APPROVE")
        await ui.press_keys("enter")
        await ui.wait_for_text("NO-GO")
        await ui.press_keys("R")
        await ui.wait_for_text("Passphrase")
        await ui.type_text(f"Add a test.\t{PASSPHRASE}\n")
        await ui.wait_for_text("Changes requested")
    assert (
        open_source(database).get_view(AWAITING_MISSION_ID).mission.change_request.feedback
        == "Add a test."
    )
