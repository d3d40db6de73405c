from tests.support.acp import build_folder
from tests.support.programs import run_cli, run_cli_json


def test_hits_include_their_location(tmp_path):
    folder = build_folder(tmp_path / "a", "blocked")
    (hit,) = run_cli_json("search", "legal opinion", tmp_path)["hits"]
    assert (hit["link"], hit["position"]) == ({"kind": "folder", "target": str(folder)}, 2)
    assert "a/proposal.md:3" in run_cli("search", "build each", cwd=tmp_path).stdout
