"""TLS defaults, the classification of failed connections, and connection poolers."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.storage.postgres.store import PostgresStore
from missiondeck.missions.storage.postgres.tls import compute_tls_options
from missiondeck.missions.storage.postgres.url import parse_store_url
from tests.support.postgres import LOOPBACK, PASSWORD_ROLE

SSL_REQUEST = (80877103).to_bytes(4)


@pytest.fixture(autouse=True)
def clear_libpq_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def compute_options(address):
    return compute_tls_options(parse_store_url(f"postgresql://{address}"))


def connect_and_fail(url):
    with closing(PostgresStore(url)) as store, pytest.raises(StoreError) as raised:
        store.require_empty()
    return raised.value


@pytest.mark.parametrize(
    "address",
    [
        *("db.example.com/shop", "192.0.2.1/shop", "[2001:db8::1]/shop", "/shop?service=shop"),
        *("localhost,db.example.com/shop", "localhost/shop?hostaddr=192.0.2.1"),
        *("127.0.0.1.example.com/shop", "localhost.example.com/shop"),
    ],
)
def test_remote_server_is_verified(address):
    assert compute_options(address)["sslmode"] == "verify-full"


@pytest.mark.parametrize(
    "address",
    [
        *("/shop", "localhost/shop", "127.0.0.2/shop", "[::1]/shop", "/shop?host=/run/postgresql"),
        *("db.example.com/shop?sslmode=require", "db.example.com/shop?sslmode=disable"),
    ],
)
def test_local_server_or_explicit_mode_is_unchanged(address):
    assert compute_options(address) == {}


def test_environment_selects_the_host_but_does_not_weaken_tls(monkeypatch):
    monkeypatch.setenv("PGHOST", "db.example.com")
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert compute_options("/shop")["sslmode"] == "verify-full"


def test_system_certificates_are_only_the_default(tmp_path):
    assert "sslrootcert" in compute_options("db.example.com/shop")
    assert "sslrootcert" not in compute_options("db.example.com/shop?sslrootcert=/ca.crt")
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").touch()
    assert "sslrootcert" not in compute_options("db.example.com/shop")


@contextmanager
def serve_login_error(sqlstate, text):
    """Yield the URL of a server that answers every login with one error."""

    def answer_clients():
        fields = f"SFATAL\0VFATAL\0C{sqlstate}\0M{text}\0\0".encode()
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    while client.recv(1024).endswith(SSL_REQUEST):
                        client.sendall(b"N")
                    client.sendall(b"E" + (len(fields) + 4).to_bytes(4) + fields)

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=answer_clients, daemon=True).start()
        yield f"postgresql://deck@{LOOPBACK}:{listener.getsockname()[1]}/shop"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("sqlstate", "text", "is_outage"),
    [
        ("28P01", "Passwort-Authentifizierung für Benutzer »deck« fehlgeschlagen", False),
        ("3D000", "データベースは存在しません", False),
        ("53300", 'zu viele Verbindungen für Rolle "password"', True),
        ("57P03", "le système de bases de données se lance", True),
    ],
)
def test_failure_is_classified_by_sqlstate(sqlstate, text, is_outage):
    with serve_login_error(sqlstate, text) as url:
        error = connect_and_fail(url)
    assert (isinstance(error, StoreUnavailableError), text in str(error)) == (is_outage, True)


def test_real_login_failures_are_permanent(postgres, monkeypatch):
    errors = [connect_and_fail(postgres.get_url(PASSWORD_ROLE))]
    monkeypatch.setenv("PGPASSWORD", "wrong")
    errors.append(connect_and_fail(postgres.get_url(PASSWORD_ROLE)))
    errors.append(connect_and_fail(postgres.get_url(database="missing")))
    assert [type(error) for error in errors] == [StoreError] * 3
    assert all("Check the URL" in str(error) for error in errors)


@contextmanager
def run_pooler(postgres, directory, pool_mode):
    program = shutil.which("pgbouncer") or pytest.skip("PgBouncer is not installed")
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    (directory / "pooler.ini").write_text(
        f"[databases]\npostgres = host={LOOPBACK} port={postgres.port} user=deck\n[pgbouncer]\n"
        f"listen_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = {pool_mode}\n"
    )
    user_option = ["--user=nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen(
        [program, *user_option, directory / "pooler.ini"], stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"process up" in line for line in process.stderr)
            yield postgres.get_url(port=port)
        finally:
            process.kill()


def test_transaction_pooling_is_rejected_and_session_pooling_is_not(postgres, tmp_path):
    with run_pooler(postgres, tmp_path, "transaction") as url:
        assert "uses transaction pooling" in str(connect_and_fail(url))
    with run_pooler(postgres, tmp_path, "session") as url, closing(PostgresStore(url)) as store:
        store.require_empty()
