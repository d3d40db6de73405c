import copy
import json
import random
import re
import zipfile
from io import BytesIO

import pytest

from missiondeck.crypto.keys import PrivateKey
from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.setup import OwnerKey, require_no_workspace
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.archive import ArchiveWriter, DamagedArchiveError
from missiondeck.missions.workspace import Workspace
from tests.support.missions import PASSPHRASE, WorkspaceFixture


@pytest.fixture
def harness(tmp_path):
    harness = WorkspaceFixture(tmp_path / "project")
    harness.approved_id = harness.create_submitted_mission(
        files={"a.bin": bytes(range(256)) * 5000, "empty": b""}
    )
    harness.approve_mission(harness.approved_id)
    harness.submitted_id = harness.create_submitted_mission()
    harness.coordinator.post_message(harness.submitted_id, "Ready, 准备好了")
    harness.execute_sql("INSERT INTO notes VALUES ('topic', ?, '1')", "a\0b\x01")
    yield harness
    harness.workspace.close()


@pytest.fixture
def archive(harness, tmp_path):
    export_workspace(harness.workspace, tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return tmp_path / "target"


def dump_store(workspace):
    with workspace.store.begin_read() as queries:
        rows = {
            table.name: sorted(table.read_rows(queries))
            for table in migrations.STORE_FORMAT.get_data_tables()
        }
        return queries.read_settings(), rows, workspace.blobs.list_hashes()


def rewrite_entry(archive, name, transform):
    """Edit one entry, with checksums to match."""
    with (
        zipfile.ZipFile(BytesIO(archive.read_bytes())) as old,
        zipfile.ZipFile(archive, "w") as new,
    ):
        for entry in old.namelist():
            new.writestr(entry, transform(old.read(entry)) if entry == name else old.read(entry))


def test_export_and_import_round_trip(harness, archive, target, store_url):
    assert archive.stat().st_mode & 0o777 == 0o600
    import_workspace(target, archive, store=store_url)
    with Workspace(target) as imported:
        assert audit(imported) == []
        assert imported.host_id != harness.workspace.host_id
        export_workspace(imported, target / "again.zip")
        mission = imported.get_view(harness.submitted_id).mission
        owner = Owner.unlock(imported, PASSPHRASE)
        owner.sign_approval(mission, mission.revision, mission.submission.hashes)
    import_workspace(target.parent / "back", target / "again.zip")
    with Workspace(target.parent / "back") as restored:
        assert dump_store(restored) == dump_store(harness.workspace)
        assert restored.get_view(harness.approved_id).approval_status == "verified"


def test_export_is_a_snapshot_during_concurrent_writes(archive, target, store_url, monkeypatch):
    import_workspace(target, archive, store=store_url)
    write_table = ArchiveWriter._write_table
    with Workspace(target) as workspace:
        owner = Owner.unlock(workspace, PASSPHRASE)
        [waiting] = [
            entry
            for entry in workspace.get_mission_versions()
            if not workspace.get_view(entry).approval_status
        ]

        def write_table_after_post(*arguments):
            owner.post_message(waiting, "meanwhile")
            return write_table(*arguments)

        monkeypatch.setattr(ArchiveWriter, "_write_table", write_table_after_post)
        export_workspace(workspace, target / "busy.zip")
    import_workspace(target.parent / "back", target / "busy.zip")
    with Workspace(target.parent / "back") as restored:
        # The snapshot is consistent, and lacks only the directives posted during the export.
        assert {finding.rule for finding in audit(restored)} == {"audit.lost"}


def test_import_beside_acp_folders_keeps_the_host_id(harness, target):
    link = ChangeSourceRef(path="acp/design", host=harness.workspace.host_id)
    harness.overwrite_record(
        copy.replace(harness.get_mission(harness.submitted_id), change_source=link)
    )
    export_workspace(harness.workspace, backup := target.parent / "b.zip")
    (target / link.path).mkdir(parents=True)
    for root, expected_ownership in [(target, True), (target.parent / "bare", False)]:
        import_workspace(root, backup)
        with Workspace(root) as restored:
            assert (restored.host_id == link.host) == expected_ownership


def test_existing_files_and_stores_are_not_overwritten(harness, archive, target, postgres):
    with pytest.raises(MissiondeckError, match="already exists"):
        export_workspace(harness.workspace, archive)
    with pytest.raises(MissiondeckError, match="already exists"):
        import_workspace(harness.root, archive)
    import_workspace(target, archive, store=postgres.get_url())
    with pytest.raises(MissiondeckError, match="already holds a workspace"):
        import_workspace(target.parent / "other", archive, store=postgres.get_url())


def test_owner_key_in_an_archive_is_not_trusted(harness, archive, target, monkeypatch, tmp_path):
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "other home"))
    with pytest.raises(MissiondeckError, match="--owner-key"):
        import_workspace(target, archive)
    with pytest.raises(MissiondeckError, match="names the owner key"):
        import_workspace(target, archive, key=OwnerKey(PrivateKey(bytes(32)).public_key))
    import_workspace(target, archive, key=OwnerKey(harness.workspace.owner_key))
    with Workspace(target) as imported:
        assert imported.get_view(harness.approved_id).approval_status == "verified"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda rows: rows + b'["only", "two"]\n', r"records.jsonl:\d+ is not a row"),
        (lambda rows: rows.partition(b"\n")[2], r"has \d+ rows, expected \d+"),
        (lambda rows: re.sub(rb"\A(.*\n).*\n", rb"\1\1", rows), "(?i)unique"),
    ],
)
@pytest.mark.fault
def test_failed_import_creates_nothing(archive, target, store_url, transform, message):
    rewrite_entry(archive, "tables/records.jsonl", transform)
    with pytest.raises(MissiondeckError, match=message):
        import_workspace(target, archive, store=store_url)
    assert list(target.iterdir()) == []
    require_no_workspace(target, store_url)


@pytest.mark.fault
def test_random_corruption_is_rejected_or_harmless(harness, archive, tmp_path):
    rng, original_bytes, rejection_count = random.Random(7), archive.read_bytes(), 0
    for number in range(60):
        offset = (
            rng.randrange(len(original_bytes))
            if number % 3
            else len(original_bytes) - rng.randint(1, 900)
        )
        flipped = (
            original_bytes[:offset]
            + bytes([original_bytes[offset] ^ rng.randint(1, 255)])
            + original_bytes[offset + 1 :]
        )
        archive.write_bytes(flipped if number % 4 else original_bytes[:offset])
        try:
            import_workspace(root := tmp_path / str(number), archive)
        except DamagedArchiveError:
            rejection_count += 1
            assert not root.exists()
        else:
            with Workspace(root) as restored:
                assert dump_store(restored) == dump_store(harness.workspace)
    assert rejection_count > 30


@pytest.mark.fault
def test_newer_archive_is_rejected(archive, target):
    rewrite_entry(archive, "manifest.json", lambda _: json.dumps({"format": 99}))
    with pytest.raises(MissiondeckError, match=r"format 99.*Upgrade"):
        import_workspace(target, archive)


def test_altered_artifact_is_reported_and_copied(harness, target):
    content_hash = harness.get_mission(harness.submitted_id).submission.hashes[0]
    harness.overwrite_blob(content_hash, b"altered")
    assert export_workspace(harness.workspace, target / "b.zip").altered_hashes == [content_hash]
    assert import_workspace(target, target / "b.zip").altered_hashes == [content_hash]
    with Workspace(target) as restored:
        assert [finding.file for finding in audit(restored)] == [content_hash]
