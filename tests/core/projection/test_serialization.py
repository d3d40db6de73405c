"""Pins the JSON keys of `status`, `watch` and `search`. Rows are built positionally on purpose."""

from missiondeck.projection.rows import (
    FolderRow,
    InboxRow,
    MissionRow,
    ReceiptCounts,
    RowLink,
    ScanProblem,
    SearchHit,
    Snapshot,
)
from missiondeck.projection.serialization import search_hit_to_json, snapshot_to_json
from missiondeck.projection.watch.changes import diff_snapshots

LINK = RowLink("folder", "/a")
INBOX_ROW = InboxRow("folder:/a", "blocked", "Title", "/a", "Reason", 0, LINK)
FOLDER_ROW = FolderRow(
    "/a", "Title", 2, "blocked", ("ann",), ("ann", "bob"), 3, 60, "", None, 0, ("acp.x",), 0, "", 0
)
MISSION_ROW = MissionRow(
    "m", "Title", "p", "approved", "verified", "SHA256:k", 5, 4, 9, {"w": "open"}, "g", (), 0, "/s"
)
SNAPSHOT = Snapshot(
    (INBOX_ROW,),
    (FOLDER_ROW,),
    (MISSION_ROW,),
    ReceiptCounts(1, 2, 3),
    0,
    (ScanProblem("/b", "Text"),),
)
EXPECTED_STATUS = {
    "inbox": [
        {
            "key": "folder:/a",
            "kind": "blocked",
            "section": "needs_you",
            "title": "Title",
            "subject": "/a",
            "reason": "Reason",
            "since": "1970-01-01T00:00:00Z",
            "new": False,
            "link": {"kind": "folder", "target": "/a"},
            "verdict": None,
            "hideableBy": "anyone",
            "workItem": None,
            "urgency": "normal",
            "blockedDependants": 0,
            "risk": "none",
            "cost": None,
            "size": None,
            "project": None,
        }
    ],
    "missions": [
        {
            "id": "m",
            "title": "Title",
            "parent": "p",
            "state": "approved",
            "approval": "verified",
            "keyFingerprint": "SHA256:k",
            "revision": 5,
            "submittedRevision": 4,
            "eventCount": 9,
            "workItems": {"w": "open"},
            "goalHash": "g",
            "folders": (),
            "updated": "1970-01-01T00:00:00Z",
            "source": "/s",
            "offlineSince": None,
        }
    ],
    "collaborations": [
        {
            "path": "/a",
            "objective": "Title",
            "version": 2,
            "phase": "blocked",
            "waitingFor": ("ann",),
            "participants": ("ann", "bob"),
            "seq": 3,
            "since": "1970-01-01T00:01:00Z",
            "outcome": None,
            "valid": False,
            "errors": ("acp.x",),
            "notices": (),
            "omittedNotices": 0,
        }
    ],
    "receipts": {"trusted": 1, "untrusted": 2, "invalid": 3},
    "problems": [{"subject": "/b", "message": "Text"}],
    "observations": 0,
    "unchecked": ["1 problem"],
}


def test_status_keys():
    assert snapshot_to_json(SNAPSHOT) == EXPECTED_STATUS


def test_watch_keys():
    expected_rows = {
        "problem": EXPECTED_STATUS["problems"][0],
        "mission": EXPECTED_STATUS["missions"][0],
        "collaboration": EXPECTED_STATUS["collaborations"][0],
        "receipts": EXPECTED_STATUS["receipts"],
        "inbox": EXPECTED_STATUS["inbox"][0],
    }
    assert [change.to_json() for change in diff_snapshots(None, SNAPSHOT)] == [
        *(
            {"change": "added", "type": row_type, "row": row, "alert": False}
            for row_type, row in expected_rows.items()
        ),
        {"change": "ready", "type": None, "row": None, "alert": False, "unchecked": ["1 problem"]},
    ]


def test_search_hit_keys():
    assert search_hit_to_json(SearchHit("document", "Title", "Excerpt", LINK, "/a/b.md", 7)) == {
        "kind": "document",
        "title": "Title",
        "excerpt": "Excerpt",
        "link": {"kind": "folder", "target": "/a"},
        "file": "/a/b.md",
        "position": 7,
    }


def test_time_beyond_year_9999_is_clamped():
    snapshot = Snapshot((INBOX_ROW._replace(since=253_402_300_799 + 3600),))
    assert snapshot_to_json(snapshot)["inbox"][0]["since"] == "9999-12-31T23:59:59Z"
