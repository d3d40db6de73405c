"""The owner's credentials, which a sandbox hides or shows only in a redacted copy."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from pathlib import Path

from missiondeck.common import app_dirs
from missiondeck.common.filesystem import UnreadableFileError, read_bytes, write_atomically
from missiondeck.common.settings import load_settings
from missiondeck.crypto.hashing import compute_digest

# Relative to the home directory.
_CREDENTIAL_PATHS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".pki", ".netrc", ".env"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".terraform.d", ".vault-token"),
    *(".oci", ".config/doctl", ".fly", ".s3cfg", ".boto", ".config/rclone", ".config/sops"),
    *(".pgpass", ".pg_service.conf", ".postgresql", ".my.cnf", ".pypirc", ".gem/credentials"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".config/op", ".Xauthority"),
    *(".config/containers/auth.json", ".config/composer/auth.json", ".config/pypoetry/auth.toml"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".config/hub"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".local/share/opencode"),
    *(".config/github-copilot", ".local/share/fish/fish_history"),
)
_CREDENTIAL_VARIABLES = (
    *("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "PGPASSFILE", "PGSERVICEFILE", "GNUPGHOME"),
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS"),
)
# Relative to the home directory. Tools need their other entries, such as a registry's address.
_CONFIGURATION_PATHS = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pip/pip.conf", ".pip/pip.conf", ".condarc"),
    *(".config/uv/uv.toml", ".gitconfig", ".config/git/config", ".gradle/gradle.properties"),
    ".m2/settings.xml",
)
# The names of a project's untracked files.
_CREDENTIAL_NAME_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", ".netrc", ".pypirc"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.tfvars", "*.tfstate", "*.tfstate.*"),
    *("id_rsa", "id_ecdsa", "id_ed25519", "secrets", ".secrets", "secrets.*", "credentials.*"),
)
_CREDENTIAL_NAME_REGEX = "|".join(map(translate, _CREDENTIAL_NAME_PATTERNS))
_SECRET_KEY = rb"(?:_auth|token|password|passphrase|secret|apikey|authident|extraheader)"
_SECRET_PATTERN = re.compile(
    # An entry, an XML element's text, or the user information of a URL.
    rb"^[^=\n\[<]*?" + _SECRET_KEY + rb"[\"']?[ \t]*[=:].*"
    rb"|(?<=<password>)[^<]+|(?<=<passphrase>)[^<]+"
    rb"|(?:(?<=http://)|(?<=https://))[^/\s]+@",
    re.IGNORECASE | re.MULTILINE,
)


def iter_credential_paths(environment: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files, directories and sockets in which a user's credentials usually are."""
    for variables in (os.environ, environment):
        yield from (_get_home(variables) / path for path in _CREDENTIAL_PATHS)
        yield from (Path(variables[name]) for name in _CREDENTIAL_VARIABLES if variables.get(name))


def list_configuration_paths(environment: Mapping[str, str]) -> list[Path]:
    """Return the user's files that can mix credentials with settings."""
    homes = {_get_home(os.environ), _get_home(environment)}
    return [home / path for home in homes for path in _CONFIGURATION_PATHS]


def is_credential_file(path: Path) -> bool:
    """Return whether the untracked `path` has a name that is usual for credentials."""
    is_match = bool(re.match(_CREDENTIAL_NAME_REGEX, path.name))
    # `.env` is also a common name for a virtual environment.
    return is_match and not os.path.exists(path / "pyvenv.cfg")


def omit_shared_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the real `paths`, less those in the setting `sandbox_shared_paths`."""
    names = load_settings().sandbox_shared_paths
    shared_paths = {os.path.realpath(os.path.expanduser(name)) for name in names}
    return [Path(path) for path in map(os.path.realpath, paths) if path not in shared_paths]


def write_redacted_copy(path: Path) -> Path | None:
    """Return a copy of `path` without its credentials, or None if it has none."""
    try:
        content = read_bytes(path)
    except UnreadableFileError:
        return None
    if (redacted := _SECRET_PATTERN.sub(b"", content)) == content:
        return None
    copy_path = app_dirs.get_cache_directory() / "redacted" / compute_digest(redacted)[-32:]
    if not copy_path.exists():
        copy_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(copy_path, redacted, 0o600)
    return copy_path


def _get_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())
