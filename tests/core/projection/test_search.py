import shutil

import pytest

from missiondeck.projection.deck import Deck
from tests.support.acp import build_folder
from tests.support.receipts import PAYLOAD_SCHEMA, build_receipt, encode_json


@pytest.fixture
def folder(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing", objective="電子書籍の読書位置を同期する")
    folder.append_text("proposal.md", "\nThe café keeps a retry budget.\n")
    folder.log_blocked_event("录音告知未涵盖模型训练")
    payload = {"schema": PAYLOAD_SCHEMA, "notes": [{"text": "quota exhausted"}]}
    (tmp_path / "r.json").write_bytes(encode_json(build_receipt("handoff-6", payload=payload)))
    return folder


async def search_project(root, text):
    async with Deck([root]) as deck:
        await deck.refresh()
        return await deck.search(text)


async def test_document_match_ignores_case_and_accents(tmp_path, folder):
    (hit,) = await search_project(tmp_path, "CAFE budg")
    assert (hit.kind, hit.file, hit.position) == ("document", f"{folder}/proposal.md", 5)
    assert (hit.excerpt, hit.link) == ("The café keeps a retry budget.", ("folder", str(folder)))


async def test_matches_words_in_scripts_without_spaces(tmp_path, folder):
    (hit,) = await search_project(tmp_path, "模型")
    assert (hit.kind, hit.position) == ("event", folder.seq)
    assert hit.excerpt.endswith("录音告知未涵盖模型训练")
    assert {hit.kind for hit in await search_project(tmp_path, "読書")} == {"folder", "document"}
    assert await search_project(tmp_path, "型模") == []


async def test_folder_ranks_above_its_passages(tmp_path):
    build_folder(
        tmp_path / "a", "reviewing", objective="Decide how long an export is kept"
    ).log_blocked_event("export")
    assert [hit.kind for hit in await search_project(tmp_path, "export")][:2] == ["folder", "event"]


async def test_receipt_matches_by_id_or_payload(tmp_path, folder):
    for text in ("handoff-6", "quota"):
        assert [hit.link for hit in await search_project(tmp_path, text)] == [
            ("receipt", "handoff-6")
        ]


@pytest.mark.parametrize(
    "text", ["", '"', "zzz OR retry", "NEAR(a b", "text:*", "\0x\ud800", "'; --"]
)
async def test_query_is_never_parsed_as_fts_syntax(tmp_path, folder, text):
    assert await search_project(tmp_path, text) == []


async def test_index_reflects_edits_and_removals(tmp_path, folder):
    assert await search_project(tmp_path, "budget")
    folder.replace_text("proposal.md", "budget", "allowance")
    assert (
        await search_project(tmp_path, "budget"),
        len(await search_project(tmp_path, "allowance")),
    ) == ([], 1)
    shutil.rmtree(folder)
    assert await search_project(tmp_path, "allowance") == []


@pytest.mark.fault
async def test_corrupt_index_is_rebuilt(tmp_path, folder, home):
    expected_hits = await search_project(tmp_path, "budget")
    (index,) = home.glob("cache/projections/*.search.db")
    index.write_bytes(index.read_bytes()[:4096] + b"\xff" * 20_000)
    assert await search_project(tmp_path, "budget") == expected_hits != []
