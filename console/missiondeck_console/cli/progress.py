"""The elapsed time of a slow command, shown on a terminal until the command prints."""

import os
import time
from contextlib import suppress
lazy import signal

_DELAY_SECONDS = 1
_STDOUT, _STDERR = 1, 2
_ERASE_LINE = b"\r\x1b[K"


class _ProgressLine:
    """Drawn by a timer signal. A thread would make the forks of `check` and `audit` unsafe."""

    def __init__(self) -> None:
        self._label = ""
        self._start_time: float | None = None
        self._is_drawn = False

    def start(self, label: str | None = None) -> None:
        """Start counting, under `label` or else the last one. In a pipeline this does nothing."""
        self._label = label or self._label
        if self._label and os.isatty(_STDOUT) and os.isatty(_STDERR):
            self._start_time = time.monotonic()
            signal.signal(signal.SIGALRM, self._draw_line)
            signal.setitimer(signal.ITIMER_REAL, _DELAY_SECONDS, _DELAY_SECONDS)

    def stop(self) -> None:
        if self._start_time is not None:
            self._start_time = None
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self._is_drawn:
            self._is_drawn = False
            with suppress(OSError):
                os.write(_STDERR, _ERASE_LINE)

    def _draw_line(self, *_: object) -> None:
        if self._start_time is not None:
            text = f"{self._label}: {time.monotonic() - self._start_time:.0f} s"
            self._is_drawn = True
            with suppress(OSError):
                os.write(_STDERR, _ERASE_LINE + text.encode())


progress_line = _ProgressLine()
