"""A script that connects stdin and stdout to the Unix socket in its argument.

It runs inside a sandbox, so it imports only the standard library.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK_BYTES = 64 * 1024


def main(socket_path: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError):
        connection.connect(socket_path)
        threading.Thread(target=_copy_input, args=(connection,), daemon=True).start()
        while chunk := connection.recv(_CHUNK_BYTES):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def _copy_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, _CHUNK_BYTES):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(sys.argv[1])
