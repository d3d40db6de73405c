"""A private PostgreSQL server on loopback, and a TCP proxy that injects disconnects."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LOOPBACK = "127.0.0.1"
# The one role that needs a password.
PASSWORD_ROLE, PASSWORD = "guarded", "hunter2-of-the-tests"


def _find_bin_directory():
    """Return the directory of the server's programs, which Debian keeps off the PATH."""
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else []
    candidates += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    if candidates:
        return candidates[0].parent
    stop = pytest.fail if os.environ.get("MISSIONDECK_REQUIRE_POSTGRES") else pytest.skip
    return stop("PostgreSQL's server is not installed: initdb was not found")


class PostgresServer:
    def __init__(self, durable=False):
        self._bin_directory = _find_bin_directory()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp(prefix="missiondeck-postgres-"))
        if self._user:
            shutil.chown(self._directory, self._user)
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run_program("initdb", "--username=deck", "--encoding=UTF8", "--locale=C", "--no-sync")
        (self._directory / "data/postgresql.auto.conf").write_text(
            f"listen_addresses = '{LOOPBACK}'\nport = {self.port}\n"
            f"unix_socket_directories = ''\nfsync = {durable}\n"
        )
        (self._directory / "data/pg_hba.conf").write_text(
            f"host all {PASSWORD_ROLE} {LOOPBACK}/32 scram-sha-256\n"
            f"host all all {LOOPBACK}/32 trust\n"
        )
        self.start()
        self.execute_sql(f"CREATE ROLE {PASSWORD_ROLE} LOGIN PASSWORD '{PASSWORD}'")
        self.execute_sql(f"GRANT CREATE ON DATABASE postgres TO {PASSWORD_ROLE}")

    def get_url(self, role="deck", port=None, database="postgres"):
        return f"postgresql://{role}@{LOOPBACK}:{port or self.port}/{database}"

    def execute_sql(self, sql):
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        if not self._is_running:
            self._run_program("pg_ctl", "start", "--log=log")

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash: the next start recovers from the log."""
        if self._is_running:
            self._run_program("pg_ctl", "stop", f"--mode={mode}")

    def enable_tls(self):
        """Restart with a new certificate for the loopback address. Return its path."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string("CN=tests")
        address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
            .add_extension(address, critical=False)
            .sign(key, SHA256())
        )
        data = self._directory / "data"
        (data / "server.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
        key_path = data / "server.key"
        key_path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        key_path.chmod(0o600)
        if self._user:
            shutil.chown(key_path, self._user)
        self.execute_sql("ALTER SYSTEM SET ssl = on")
        self.stop()
        self.start()
        return data / "server.crt"

    def reset_database(self):
        self.start()
        self.execute_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'missiondeck'; "
            "DROP SCHEMA IF EXISTS missiondeck, public CASCADE; CREATE SCHEMA public; "
            "GRANT USAGE ON SCHEMA public TO PUBLIC"
        )

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self._directory)

    @property
    def _is_running(self):
        return (self._directory / "data/postmaster.pid").exists()

    def _run_program(self, program, *arguments):
        result = subprocess.run(
            [self._bin_directory / program, "--pgdata=data", *arguments],
            cwd=self._directory,
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr


class TcpProxy:
    """A proxy in front of a `PostgresServer`, which can drop a connection at a chosen message."""

    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = server.get_url(port=self._listener.getsockname()[1])
        self.disconnect_count = 0
        self._disconnect_rule = None
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def disconnect_at(self, marker, *, delivered, callback=lambda: None):
        """Drop the next connection that sends `marker`. If `delivered`, only the reply is lost."""
        self._disconnect_rule = (marker, delivered, callback)

    def close(self):
        _close_listener(self._listener)

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay_traffic, args=[client], daemon=True).start()

    def _relay_traffic(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection((LOOPBACK, self._server.port)) as server,
        ):
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(65536)
                    if not data or (source is client and self._should_disconnect(data, server)):
                        return
                    (server if source is client else client).sendall(data)

    def _should_disconnect(self, data, server):
        if not self._disconnect_rule or self._disconnect_rule[0] not in data:
            return False
        (_, delivered, callback), self._disconnect_rule = self._disconnect_rule, None
        if delivered:
            server.sendall(data)
            server.recv(65536)
        self.disconnect_count += 1
        callback()
        return True


def _close_listener(listener):
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake `accept`.


@pytest.fixture(scope="session")
def postgres_server():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def postgres(postgres_server):
    """A running server whose database holds no table."""
    postgres_server.reset_database()
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """Runs a test on each store."""
    return request.getfixturevalue("postgres").get_url() if request.param == "postgres" else None
