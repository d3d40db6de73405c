"""The poll on a deployment, and the owner's decisions through the SDK."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
lazy from missionweaveprotocol.control import HumanControl, HumanIdentity
lazy from missionweaveprotocol.core import Core
lazy from missionweaveprotocol.store import SQLStore

from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.missions.sdk.owner import ReadOnlySourceError, SdkOwner
from missiondeck.missions.sources import open_source
from missiondeck.review import signoff
from missiondeck.review.poll import review
from tests.support.postgres import PASSWORD, PASSWORD_ROLE
from tests.support.sdk import (
    AWAITING_MISSION_ID,
    STATE_TABLE,
    copy_sdk_corpus,
    load_state_into_postgres,
)

OWNER_KEY = PrivateKey(b"o" * 32)


def get_failed_checks(path, options=None):
    checks = review(open_source(path, options), "shop").checks
    return {check.name: (check.waivable, check.detail) for check in checks if not check.go}


def test_valid_submission_is_go_and_lists_limitations(deployment):
    deployment.add_work_item("shop", "notes", b"left out")
    deployment.submit_mission("shop", deployment.add_work_item("shop", "build", b"built"))
    result = review(open_source(deployment.write_database()), "shop")
    assert result.go and [(entry.name, entry.size) for entry in result.artifacts] == [
        ("build.txt", 5)
    ]
    for phrase in ("no review record", "no human's key", "not signed: notes.txt"):
        assert phrase in " ".join(result.limitations)


def test_defects_that_the_sdk_accepts_are_no_go(deployment):
    dropped = deployment.add_work_item("shop", "draft", b"dropped", "cancelled")
    deployment.submit_mission(
        "shop", dropped, deployment.add_work_item("shop", "build", b"built", success=False)
    )
    deployment.add_mission("runaway", parent="shop")
    deployment.state["missions"]["shop"]["revision"] = 2
    assert get_failed_checks(deployment.write_database()) == {
        "state": (False, "changed since its submission at revision 1"),
        "children": (False, "Runaway is active"),
        "origins": (True, "draft.txt comes from draft, which is cancelled"),
        "evidence": (True, "failing Evidence for build: Ran"),
    }


def test_blobs_are_hashed_from_the_artifact_directory(deployment):
    deployment.submit_mission(
        "shop", content_hash := deployment.add_work_item("shop", "build", b"built")
    )
    moved = (deployment.directory / "artifacts").rename(deployment.directory / "elsewhere")
    assert get_failed_checks(deployment.write_database()) == {
        "artifacts": (False, "build.txt is missing")
    }
    assert "--artifacts DIR" in review(open_source(deployment.database), "shop").limitations[0]
    options = SourceOptions(artifacts=str(moved))
    assert get_failed_checks(deployment.database, options) == {}
    blob = open_source(deployment.database, options).blobs.path(content_hash)
    blob.unlink()
    blob.write_bytes(b"other")
    assert get_failed_checks(deployment.database, options) == {
        "artifacts": (False, "build.txt has been altered")
    }


def test_event_file_is_read_only(deployment):
    with pytest.raises(ReadOnlySourceError, match="only a copy"):
        SdkOwner.unlock(open_source(deployment.write_event_file()), "any")


def test_invalid_decisions_are_rejected_before_calling_the_sdk(deployment):
    deployment.submit_mission(
        "shop", dropped := deployment.add_work_item("shop", "draft", b"dropped", "cancelled")
    )
    owner = SdkOwner(open_source(deployment.write_database()), OWNER_KEY)
    for revision, hashes, message in (
        (0, [dropped], "You named revision 0"),
        (1, [], "not the submitted Artifacts"),
        (1, [dropped], "No-go on origins"),
    ):
        with pytest.raises(CommandRejectedError, match=message):
            signoff.approve(owner, "shop", revision, hashes)
    with pytest.raises(CommandRejectedError, match="Name the revision"):
        owner.sign_approval(owner.source.get_view("shop").mission, 1, [])
    with pytest.raises(CommandRejectedError, match="512 characters"):
        signoff.request_changes(owner, "shop", 1, "x" * 513)


@pytest.fixture(params=["sqlite", "postgres"])
def owner(request, tmp_path):
    pytest.importorskip("missionweaveprotocol")
    corpus = copy_sdk_corpus(tmp_path)
    address = corpus / "awaiting.sqlite"
    if request.param == "postgres":
        postgres = request.getfixturevalue("postgres")
        with closing(sqlite3.connect(address)) as connection:
            load_state_into_postgres(
                postgres, connection.execute(f"SELECT document FROM {STATE_TABLE}").fetchone()[0]
            )
        postgres.execute_sql(f"GRANT CREATE ON SCHEMA public TO {PASSWORD_ROLE}")
        address = postgres.get_url(f"{PASSWORD_ROLE}:{PASSWORD}")
    with open_source(address, SourceOptions(artifacts=str(corpus / "artifacts"))) as source:
        yield SdkOwner(source, OWNER_KEY)


async def inspect_with_sdk(source):

    store = SQLStore(source.address.url or f"sqlite:///{source.name}")
    identity = HumanIdentity("anyone", "", OWNER_KEY.public_key.base64url, "")
    control = HumanControl(Core(store), identity)
    snapshot = await control.inspect(AWAITING_MISSION_ID)
    command = await control.accepted_command(snapshot.events[-1].id)
    await store.close()
    assert identity.verify(command)
    return snapshot.mission.status, command.payload


def test_approval_and_waivers_are_stored_by_the_sdk(owner):
    result = review(owner.source, AWAITING_MISSION_ID)
    waivers = {check.id: "late but good" for check in result.checks if not check.go}
    approval = signoff.approve(owner, AWAITING_MISSION_ID, 19, result.hashes, waivers, "Fine.")
    status, signed = asyncio.run(inspect_with_sdk(owner.source))
    assert (status, signed["missionRevision"]) == ("approved", 19)
    assert set(signed["artifactHashes"]) == set(approval["artifactHashes"]) == result.hashes
    assert signed["comments"].startswith("Fine.\nwaived deadline:")
    assert owner.source.get_view(AWAITING_MISSION_ID).approval_status == "unverified"


def test_change_request_is_stored_and_stale_approval_rejected(owner):
    snapshot = review(owner.source, AWAITING_MISSION_ID)
    signoff.request_changes(owner, AWAITING_MISSION_ID, 19, "Add a test.")
    status, signed = asyncio.run(inspect_with_sdk(owner.source))
    assert (status, signed) == ("active", {"missionRevision": 19, "feedback": "Add a test."})
    with pytest.raises(CommandRejectedError, match="The SDK rejected"):
        owner.sign_approval(snapshot.view.mission, snapshot.revision, snapshot.hashes)
