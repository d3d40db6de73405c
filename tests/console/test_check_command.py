import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.support.acp import build_folder
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import build_receipt, encode_json


def test_exit_code_reflects_the_most_severe_finding(tmp_path):
    folder = build_folder(tmp_path / "a", "drafting")
    (tmp_path / "tsconfig.json").write_text("{ // not a receipt\n}")
    assert run_cli_json("check", tmp_path)["findings"] == []

    folder.write_file("readiness.md", "\n- [deferred_nonblocking] Later.\n")
    (finding,) = run_cli_json("check", tmp_path, expected_exit_code=1)["findings"]
    assert (finding["file"], finding["line"]) == (f"{folder}/readiness.md", 2)

    (tmp_path / "r.json").write_bytes(encode_json(build_receipt("child", "absent")))
    result = run_cli("check", cwd=tmp_path)
    assert result.returncode == 2
    assert "\nr.json:1: error: " in result.stdout
    assert result.stdout.endswith("Checked 1 collaboration and 1 receipt: 1 warning, 1 error.\n")


def test_notices_are_listed_and_do_not_affect_the_exit_code(tmp_path):
    folder = build_folder(tmp_path, "revising", start=datetime(2020, 1, 1, tzinfo=UTC))
    folder.replace_text("review.md", "Questions:", "Asides:")
    rules = [finding["rule"] for finding in run_cli_json("check", tmp_path)["findings"]]
    assert rules == ["acp.stalled", "acp.thin-review", "acp.thin-review"]


def test_parallel_validation_reports_findings_in_order(tmp_path):
    first = build_folder(tmp_path / "000", "drafting", version=1)
    for number in range(1, 420):
        shutil.copytree(first, tmp_path / f"{number:03}")
    for name in ("007", "411"):
        (tmp_path / name / "review.md").unlink()
    report = run_cli_json("check", tmp_path, expected_exit_code=2)
    assert report["checked"]["collaborations"] == 420
    assert [finding["file"] for finding in report["findings"]] == [
        f"{tmp_path}/{name}/review.md" for name in ("007", "411")
    ]


@pytest.mark.fault
def test_workers_exit_when_the_parent_is_killed():
    script = (
        "import os; from missiondeck.common.process_pool import create_process_pool\n"
        "pool = create_process_pool(2); pool.submit(int).result(); os.kill(os.getpid(), 9)"
    )
    # The workers share the output pipe, so this returns only when they have exited.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (-9, b"")
