"""What a sandboxed process may see: its mounts and its environment."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from missiondeck.common import app_dirs
from missiondeck.sandbox import credentials

# Replaced by empty, private directories. They hold other programs' sockets and temporary files.
_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/run")
_ALLOWED_VARIABLES = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ"}
    | {"VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOPATH", "GOROOT"}
    | {"CARGO_HOME", "RUSTUP_HOME", "CC", "CXX", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"}
)


class Mount(NamedTuple):
    """`path` in the sandbox shows `source`, or `path` itself if there is no `source`."""

    access: Literal["hidden", "read", "write"]
    path: Path
    source: Path | None = None


@dataclass(frozen=True)
class SandboxPolicy:
    """The file system is read-only, less `list_default_mounts`, and then as `mounts` say.

    A mount of a deeper path overrides one of a shallower path; of equal paths, the last counts.
    """

    working_directory: Path
    mounts: tuple[Mount, ...] = ()
    # Added to the allowed variables of `inherited`.
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    inherited: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    has_nested_sandbox: bool = False

    def build_environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in self.inherited.items()
            if name in _ALLOWED_VARIABLES or name.startswith("LC_")
        }
        return {**inherited, **self.environment}


def list_default_mounts(environment: Mapping[str, str]) -> list[Mount]:
    """Return the mounts that hide credentials, sockets and missiondeck's own files."""
    # A toolchain, or the resolver's configuration, may be in a temporary directory.
    needed = (Path("/etc/resolv.conf"), *_iter_toolchain_prefixes(environment))
    return [
        *create_hidden_mounts(map(Path, _TEMPORARY_DIRECTORIES)),
        *(Mount("read", path) for path in map(Path.resolve, needed) if _is_temporary_path(path)),
        *create_hidden_mounts([*_iter_secret_paths(environment), *_iter_socket_paths()]),
        *create_redacted_mounts(credentials.list_configuration_paths(environment)),
    ]


def create_program_mounts(
    arguments: Iterable[str], hidden_paths: Iterable[Path], environment: Mapping[str, str]
) -> list[Mount]:
    """Return mounts for the files among `arguments` that the private /tmp would hide."""
    secrets = [path.resolve() for path in (*hidden_paths, *_iter_secret_paths(environment))]
    mounts = []
    for argument in filter(os.path.isfile, filter(os.path.isabs, arguments)):
        path = Path(argument)
        for file in (path.parent.resolve() / path.name, path.resolve()):
            # A program loads files from its own directory, or from its whole installation.
            roots = [parent for parent in file.parents if _is_installation_root(parent)]
            root = roots[-1] if roots else file.parent
            root = root if _is_temporary_path(root) else file
            if _is_temporary_path(root) and not any(map(root.is_relative_to, secrets)):
                mounts.append(Mount("read", root))
    return mounts


def create_hidden_mounts(paths: Iterable[Path]) -> list[Mount]:
    return [Mount("hidden", Path(os.path.realpath(path))) for path in paths]


def create_redacted_mounts(paths: Iterable[Path]) -> list[Mount]:
    """Return mounts that show each of the files `paths` without its credentials."""
    return [
        Mount("read", path, copy_path)
        for path in credentials.omit_shared_paths(filter(os.path.isfile, paths))
        if (copy_path := credentials.write_redacted_copy(path))
    ]


def _is_temporary_path(path: Path) -> bool:
    return any(Path(directory).resolve() in path.parents for directory in _TEMPORARY_DIRECTORIES)


def _is_installation_root(path: Path) -> bool:
    return path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")


def _iter_secret_paths(environment: Mapping[str, str]) -> Iterator[Path]:
    yield app_dirs.get_config_directory()
    yield app_dirs.get_data_directory()
    yield app_dirs.get_cache_directory()
    yield from credentials.omit_shared_paths(credentials.iter_credential_paths(environment))
    for variables in (os.environ, environment):
        if tmux_directory := variables.get("TMUX_TMPDIR"):
            yield Path(tmux_directory, f"tmux-{os.getuid()}")


def _iter_toolchain_prefixes(environment: Mapping[str, str]) -> Iterator[Path]:
    yield from (Path(sys.prefix), Path(sys.base_prefix))
    for directory in map(Path, filter(os.path.isabs, os.get_exec_path(environment))):
        yield directory
        if directory.name == "bin" and (directory.parent / "lib").is_dir():
            yield directory.parent


def _iter_socket_paths() -> Iterator[Path]:
    """Yield the path of every bound Unix socket. A read-only mount does not stop `connect`."""
    with suppress(OSError):
        for line in Path("/proc/net/unix").read_bytes().split(b"\n"):
            if (path := b"".join(line.split(None, 7)[7:])).startswith(b"/"):
                yield Path(os.fsdecode(path))
