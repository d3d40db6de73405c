"""The TLS default: a server beyond loopback must present a valid certificate for its name."""

import ipaddress
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import ssl

from psycopg import pq

_USER_ROOT_FILE = ".postgresql/root.crt"


def compute_tls_options(url_options: Mapping[str, Any]) -> dict[str, str]:
    """Return the libpq options to add to `url_options`. None is added if they set `sslmode`."""
    # The values that libpq takes from the environment.
    defaults = {
        option.keyword.decode(): option.val.decode(errors="replace")
        for option in pq.Conninfo.get_defaults()
        if option.val
    }
    options = defaults | dict(url_options)
    # libpq reads a service that the URL names only when it connects, so its host is unknown.
    has_service = "service" in url_options
    addresses = options.get("hostaddr") or options.get("host", "")
    is_local = all(map(_is_local_address, addresses.split(","))) and not (
        has_service and "host" not in url_options
    )
    if "sslmode" in url_options or is_local:
        return {}
    if has_service or "sslrootcert" in options or Path.home().joinpath(_USER_ROOT_FILE).exists():
        return {"sslmode": "verify-full"}
    # The OpenSSL in psycopg's wheel may not know where this system keeps its certificates.
    system_file = ssl.get_default_verify_paths().cafile
    return {"sslmode": "verify-full", "sslrootcert": system_file or "system"}


def _is_local_address(address: str) -> bool:
    if address.lower() in ("", "localhost") or address.startswith(("/", "@")):
        return True  # Except for localhost, these are Unix sockets.
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
