"""Each page has one test, which fails if the page has a code block that it does not use."""

import asyncio
import json
import re
import shlex
import shutil
import sqlite3
import tomllib

import pytest

from missiondeck.common.app_dirs import get_config_directory
from missiondeck.missions.setup import get_default_key_file
from missiondeck.missions.workspace import Workspace
from missiondeck.supervisor.agent_client.presets import resolve_program
from tests.support.acp import build_folder
from tests.support.fake_agent import write_fake_agent
from tests.support.git import GitProject
from tests.support.manual import PAGES, REPOSITORY_ROOT, ManualPage, list_code_blocks
from tests.support.missions import PASSPHRASE, write_fast_owner_key
from tests.support.programs import run_cli_json
from tests.support.runs import wait_until, write_step
from tests.support.sdk import STATE_TABLE, copy_sdk_corpus, load_state_into_postgres

TEST_COMMAND = (
    "python3 -m venv .venv && .venv/bin/pip install -q -e '.[dev]' && .venv/bin/pytest -n auto"
)


@pytest.fixture
def manual(request, tmp_path, monkeypatch):
    """The page that the test is named for, in an empty project."""
    [page] = [page for page in PAGES if request.node.name == get_test_name(page)]
    for name in ("project", "user"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_fast_owner_key(get_default_key_file())
    manual = ManualPage(page, tmp_path / "project", tmp_path / "user")
    yield manual
    assert manual.unused_blocks == set()


def get_test_name(page):
    return f"test_{page.stem.lower().replace('-', '_')}_examples"


def get_only_mission_id():
    [mission] = run_cli_json("status")["missions"]
    return mission["id"].rpartition(":")[2]


def test_every_page_with_examples_has_a_test():
    assert {get_test_name(page) for page in PAGES if list_code_blocks(page)} <= globals().keys()


def test_readme_examples(manual):
    assert manual.get_block("pytest -n").strip() in (REPOSITORY_ROOT / ".ci/run").read_text()
    *_, demo_command = manual.get_block("missiondeck demo").split("&& .venv/bin/")
    manual.run_script(demo_command)
    configure_fake_agents(manual)
    project = GitProject(manual.directory)
    base = project.commit_files({"test_flag.py": "def test_flag():\n    import flag\n"})
    project.run("update-ref", "refs/remotes/origin/main", base)
    run_command, console_command, verify_command = manual.get_block("--version").splitlines()
    try:
        manual.run_script(f"{run_command}\n{console_command}")
        wait_until(lambda: run_cli_json("runs", "list")["runs"][0]["state"] == "submitted")
        mission_id = get_only_mission_id()
        manual.run_script(get_approve_command(manual, mission_id))
        manual.run_script(f"missiondeck merge {mission_id}; missiondeck key export > owner.pub")
        assert "Verified: 1 commit" in manual.run_script(verify_command)
    finally:
        manual.run_script("missiondeck runs stop --all")


def configure_fake_agents(manual):
    turns, modes = [[write_step("flag.py", "1\n")]], ["default", "workspace-write"]
    command = shlex.split(write_fake_agent(manual.user_home, turns, modes=modes))
    get_config_directory().mkdir(parents=True, exist_ok=True)
    (get_config_directory() / "settings.toml").write_text(
        "".join(
            f"[agents.{name}]\ncommand = {json.dumps(command)}\n" for name in ("claude", "codex")
        )
    )


def get_approve_command(manual, mission_id):
    report = run_cli_json("review", mission_id, cwd=manual.directory)
    signed = f"--revision {report['revision']} --digest {report['digest']}"
    return f"missiondeck approve {mission_id} {signed}"


def test_development_examples(manual):
    assert manual.get_block(".ci/run").startswith(TEST_COMMAND)


def test_performance_examples(manual):
    command = manual.get_block("pytest tests/benchmarks").partition("#")[0]
    assert "tests collected" in manual.run_script(f"cd {REPOSITORY_ROOT}; {command} --collect-only")


def test_acp_examples(manual, capsys):
    manual.run_block("acp init")
    manual.run_block("acp repair")
    assert "proposal_submitted" in manual.run_block("acp log")
    exec(manual.get_block("read_folder"), {})
    assert capsys.readouterr().out.startswith("True reviewing")
    assert "exports-round-2" in manual.run_block("acp stop")


def test_approval_examples(manual):
    build_folder(manual.directory / ".acp/exports")
    setup, separator, rest = manual.get_block("missiondeck adopt").partition("missiondeck review")
    manual.run_script(setup)
    mission_id = get_only_mission_id()
    script = re.sub(r"missiondeck approve .*", get_approve_command(manual, mission_id), rest)
    assert "Verified" in manual.run_script(separator + script.replace("3fa9c1d2", mission_id))


def test_git_examples(manual, tmp_path):
    project = GitProject(manual.directory)
    base = project.commit_files({"cli.py": "old = 1\n"})
    project.commit_on_branch("feature", {"cli.py": "new = 1\n"})
    project.run("clone", "--quiet", "--bare", ".", tmp_path / "origin.git")
    project.run("remote", "add", "--fetch", "origin", tmp_path / "origin.git")
    setup, separator, rest = manual.get_block("missiondeck adopt").partition("missiondeck review")
    manual.run_script(setup)
    mission_id = get_only_mission_id()
    script = re.sub(r"missiondeck approve .*", get_approve_command(manual, mission_id), rest)
    assert "exact" in manual.run_script(separator + script.replace("3fa9c1d2", mission_id))

    keys = (project.root / "owner.pub").read_text()
    manual.environment |= {"OWNER_KEYS": keys, "BEFORE": base, "AFTER": "HEAD"}
    manual.environment |= {"TAG": f"missiondeck/{mission_id}", "RUNNER_TEMP": str(tmp_path)}
    project.run("clone", "--quiet", tmp_path / "origin.git", tmp_path / "clone")
    clone = GitProject(tmp_path / "clone")
    manual.directory = clone.root
    clone.write_files({"owner.pub": keys})
    scripts = manual.get_block("jobs:").rpartition("run: |")[2], manual.get_block("verify-tag")
    for script in scripts:
        manual.run_script(script)
    clone.commit_files({"cli.py": "unreviewed = 1\n"})
    for script, expected_exit_code in zip(scripts, (2, 1), strict=True):
        manual.run_script(script, expected_exit_code)


def test_keys_examples(manual):
    manual.run_script("missiondeck init; missiondeck agent register builder")
    output = manual.run_block("key rotate")
    assert "retired by rotation" in output
    assert "retired by recovery" in output
    assert len((manual.directory / "owner.pub").read_text().splitlines()) == 3
    assert "Revoked builder" in manual.run_block("agent revoke")


async def test_agents_examples(manual):
    assert "Wrote .mcp.json" in manual.run_block("agent setup")
    manual.run_block("mission create")
    for name in ("cli.py", "tests.log"):
        (manual.directory / name).write_text(name)
    manual.environment["MISSION"] = mission_id = get_only_mission_id()
    start = "missiondeck agent start $MISSION/flag"
    read_run = """python -c 'import json, sys; print(json.load(sys.stdin)["run"])'"""
    capture_run = f"RUN=$({start} --json | {read_run})"
    manual.run_block("agent submit-mission", {start: capture_run})
    assert run_cli_json("review", mission_id)["go"]

    manual.run_script(
        "missiondeck agent register builder\n"
        "missiondeck mission create --coordinator lead --title Orders --objective Read --done Read"
        " --permit db:orders=read"
    )
    [mission] = [
        row["id"] for row in run_cli_json("status")["missions"] if row["title"] == "Orders"
    ]
    mission_id = mission.rpartition(":")[2]
    plan = ("agent", "plan", mission_id, "--as", "lead", "--goal", "Read")
    run_cli_json("agent", "next", "--as", "lead")
    run_cli_json(*plan, "read", "--to", "lead", "--permissions", "db:orders=read")
    run_cli_json("agent", "accept", f"{mission_id}/read", "--as", "lead")
    run = run_cli_json("agent", "start", f"{mission_id}/read", "--as", "lead")["run"]
    manual.environment |= {"RUN": run, "MISSIONDECK_AGENT": "lead"}
    issue, check = manual.get_block("check-token").splitlines()
    manual.environment["TOKEN"] = re.search(r"mdcap1\.\S+", manual.run_script(issue))[0]
    manual.run_script(check)

    run_cli_json(*plan, "build", "--to", "builder")
    exec(manual.get_block("run_worker"), namespace := {})
    worker = asyncio.create_task(namespace["run_worker"]())
    needs = (await asyncio.to_thread(wait_for_need, "verify"))["needs"]
    worker.cancel()
    await asyncio.gather(worker, return_exceptions=True)
    assert f"{mission_id}/build" in [need["work"] for need in needs]


def wait_for_need(kind):
    while True:
        result = run_cli_json("agent", "wait", "--as", "lead")
        if any(need["kind"] == kind for need in result["needs"]):
            return result


def test_library_examples(manual, monkeypatch, capsys):
    manual.run_script("missiondeck init")
    build_folder(manual.directory / ".acp/exports")
    build_folder(manual.directory / ".acp/search", "reviewing", objective="Rank search results")
    monkeypatch.setattr("getpass.getpass", lambda: PASSPHRASE)
    exec(manual.get_block("Owner.unlock"), {"input": lambda _: "yes"})
    exec(manual.get_block("Deck("), {})
    assert capsys.readouterr().out.endswith("approved\nrunning Rank search results\n")


def test_receipts_examples(manual, capsys):
    output = manual.run_block("--id plan-1")
    assert "2 receipts: 2 trusted, 0 untrusted, 0 invalid" in output
    assert "build-2 → plan-1: digest mismatch" in output
    (manual.directory / "log.jsonl.bak").replace(manual.directory / "log.jsonl")
    manual.run_block("acme.answer.v1", {"turn-4": "build-2"})
    (manual.directory / "failure_codes.json").write_text(manual.get_block('"aliases"'))
    triage = "echo No space left | missiondeck receipts triage --catalog failure_codes.json"
    assert "disk_full" in manual.run_script(triage)
    exec(manual.get_block("import scan"), {})
    assert "'trusted': 4" in capsys.readouterr().out


def test_scripting_examples(manual):
    manual.run_block("MISSIONDECK_LOG")
    assert (manual.directory / "missiondeck.log").exists()


def test_sdk_examples(manual, postgres, tmp_path):
    manual.directory = corpus = copy_sdk_corpus(tmp_path)
    shutil.copyfile(corpus / "awaiting.sqlite", corpus / "authority.sqlite")
    with sqlite3.connect(corpus / "final.sqlite") as database:
        [(state,)] = database.execute(f"SELECT document FROM {STATE_TABLE}")
    load_state_into_postgres(postgres, state)
    url = {"postgresql://ops@db.example.com/missions": postgres.get_url(), "/srv/": ""}
    assert "GO" in manual.run_block("--registry registry.json", url)
    assert "SDK" in manual.run_block("request-changes", expected_exit_code=2)


def test_running_examples(manual):
    configure_fake_agents(manual)
    GitProject(manual.directory).commit_files(
        {
            "missiondeck.toml": manual.get_block("timeout_seconds"),
            "test_flag.py": "def test_flag():\n    import flag\n",
            "install.sh": "",
            "lint.sh": "",
        }
    )
    try:
        assert "submitted" in manual.run_block("Add a --version flag")
        [run] = run_cli_json("runs", "list")["runs"]
        assert "claude\nworkers  codex, codex" in manual.run_block("--workers 2")
        assert "Add a --version flag" in manual.run_block("runs logs", {"$RUN": run["id"]})
    finally:
        manual.run_script("missiondeck runs stop --all")


def test_coding_agents_examples(manual):
    get_config_directory().mkdir(parents=True, exist_ok=True)
    (get_config_directory() / "settings.toml").write_text(manual.get_block("default_agent"))
    assert resolve_program().command == ("goose", "acp")
    assert resolve_program("claude").variables == ("AWS_*",)


def test_settings_examples(manual):
    (get_config_directory() / "themes").mkdir(parents=True)
    (get_config_directory() / "themes/custom.toml").write_text(manual.get_block("extends"))
    for settings in (manual.get_block("stall_minutes"), 'theme = "custom"'):
        (get_config_directory() / "settings.toml").write_text(settings)
        manual.run_script("missiondeck")
    for shell, line in zip(
        ("bash", "zsh", "fish"), manual.get_block("completion").splitlines(), strict=True
    ):
        if shutil.which(shell):
            setup = "autoload -U compinit; compinit -u; " if shell == "zsh" else ""
            manual.run_script(f"{shell} -c '{setup}{line}'")
    options = manual.get_block("tmux set")
    if shutil.which("tmux"):
        manual.run_script(f"trap 'tmux kill-server' EXIT; tmux new-session -d sleep 60\n{options}")


def test_sharing_examples(manual, postgres, tmp_path):
    server = {"postgresql://deck@db.example.com/shop": postgres.get_url()}
    (manual.user_home / "backups").mkdir()
    manual.run_block("init --store", server)
    owner_key = manual.directory / "owner.pub"
    manual.run_block("export ~/backups/shop.zip")
    tls = {"/etc/shop/ca.crt": postgres.enable_tls()}
    for marker, substitutions in (("shop --owner-key", server), ("sslrootcert", server | tls)):
        manual.directory = tmp_path / f"host-{len(substitutions)}"
        manual.directory.mkdir()
        shutil.copy(owner_key, manual.directory)
        manual.run_block(marker, substitutions)
    manual.directory = tmp_path / "restored"
    manual.directory.mkdir()
    manual.run_block("import ~/backups/shop.zip")
    postgres.reset_database()
    manual.run_block("moving.zip", server | {"~/keys/owner_ed25519": get_default_key_file()})
    with Workspace(manual.directory) as workspace:
        assert workspace.store_url == postgres.get_url()


def test_supervising_examples(manual):
    for name in ("a", "b"):
        (manual.user_home / "code" / name).mkdir(parents=True)
    assert manual.run_block("--read-only").count("Inbox") >= 3

    (manual.directory / "mission.toml").write_text(brief := manual.get_block("objective ="))
    manual.run_script(
        "missiondeck init; missiondeck agent register lead; missiondeck mission create mission.toml"
    )
    assert run_cli_json("status")["missions"][0]["title"] == tomllib.loads(brief)["title"]
