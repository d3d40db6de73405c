"""A git project with a workspace, driven through the real command line."""

from missiondeck.missions.setup import get_default_key_file
from tests.support.git import GitProject, format_lines
from tests.support.missions import PASSPHRASE, write_fast_owner_key
from tests.support.programs import run_cli, run_cli_json

INITIAL_FILES = {
    "cli.py": format_lines(30),
    "auth.py": "allow = False\n",
    "legacy.py": "old\n",
    ".gitignore": "*.log\n",
}


class GitWorkspace(GitProject):
    """`directory` holds the workspace. The Agent `lead` coordinates and works."""

    def __init__(self, root, *init_options, files=INITIAL_FILES, subdirectory="", store_url=None):
        super().__init__(root, *init_options)
        if files:
            self.commit_files(files)
        self.directory = self.root / subdirectory
        if not get_default_key_file().exists():
            write_fast_owner_key(get_default_key_file())
        self.run_as_owner("init", *(["--store", store_url] if store_url else []))

    def run_json(self, *arguments, expected_exit_code=0, cwd=None, stdin=""):
        options = {"expected_exit_code": expected_exit_code, "stdin": stdin}
        return run_cli_json(*arguments, cwd=cwd or self.directory, **options)

    def run_as_owner(self, *arguments, **options):
        return self.run_json(*arguments, "--passphrase-stdin", stdin=PASSPHRASE, **options)

    def run_as_agent(self, *arguments, **options):
        return self.run_json("agent", *arguments, "--as", "lead", **options)

    def adopt_branch(self, *options, branch="feature"):
        return shorten(self.run_as_owner("adopt", "--branch", branch, *options)["mission"])

    def create_mission(self, *options):
        self.run_json("agent", "register", "lead")
        brief = ("--coordinator", "lead", "--objective", "Add a flag", "--done", "It is tested")
        mission = shorten(self.run_as_owner("mission", "create", *brief, *options)["mission"])
        self.run_as_agent("next")
        return mission

    def start_work(self, mission, name, *plan_options, worktree=True):
        brief = ("--goal", name, "--covers", "done-1", "--to", "lead")
        self.run_as_agent("plan", mission, name, *brief, *plan_options)
        self.run_as_agent("accept", f"{mission}/{name}")
        options = ["--worktree"] if worktree else []
        return self.run_as_agent("start", f"{mission}/{name}", *options)

    def finish_work(self, mission, name, started, *submit_options):
        self.run_as_agent("submit", started["run"], "--evidence", "Ran it", *submit_options)
        self.run_as_agent("verify", f"{mission}/{name}", "--evidence", "Read it")

    def complete_work(self, mission, name, files, *plan_options):
        """Carry out a WorkItem that writes `files` in its worktree. Return the worktree."""
        started = self.start_work(mission, name, *plan_options)
        (worktree := GitProject(started["worktree"])).write_files(files)
        self.finish_work(mission, name, started)
        return worktree

    def review(self, mission):
        return self.run_json("review", mission)

    def get_no_gos(self, mission):
        checks = self.review(mission)["checks"]
        return {check["name"]: check["detail"] for check in checks if not check["go"]}

    def get_changes(self, mission):
        changes = self.review(mission)["git"]["changes"]
        return {change["path"]: change["status"] for change in changes}

    def approve(self, mission, *options, **run_options):
        report = self.review(mission)
        signed = ("--revision", report["revision"], "--digest", report["digest"])
        return self.run_as_owner("approve", mission, *signed, *options, **run_options)

    def verify_clone(self, start, expected_exit_code=0):
        """Return the verdicts of `start..HEAD`, from a fresh clone and the public key alone."""
        clones = self.root.with_name("clones")
        clone = self.clone_to(clones / str(len(list(clones.glob("*")))))
        (key := clone.root / "owner.pub").write_text(run_cli("key", cwd=self.directory).stdout)
        arguments = ("verify", "--range", f"{start}..HEAD", "--owner-key", key)
        report = self.run_json(*arguments, cwd=clone.root, expected_exit_code=expected_exit_code)
        return [commit["verdict"] for commit in report["commits"]]


def shorten(mission_id):
    return mission_id.rpartition(":")[2]
