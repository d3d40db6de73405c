"""Test drivers for the console: in process through Textual's pilot, or on a pseudo-terminal."""

import asyncio
import os
import pty
import select
import subprocess
import termios
import time
from contextlib import asynccontextmanager, suppress

from textual import events
from textual.color import TRANSPARENT
from textual.renderables.background_screen import BackgroundScreen

from missiondeck_console.tui.launch import create_app

# Markup, escape sequences, a C1 control, a bidi override and line breaks.
HOSTILE_TEXT = "[/x][blocking] \x1b]0;pwn\x07\x1b[8m\x9b2J \u202eevil\r\nnext 日本語🚀"

_KEY_NAMES = {"\n": "enter", "\t": "tab", " ": "space"}


class ConsoleDriver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.context = pilot.app.context

    @property
    def view(self):
        return self.app.router.view

    @property
    def screen_text(self):
        # BackgroundScreen is Textual's public renderable for a composited screen.
        segments = self.app.console.render(BackgroundScreen(self.app.screen, TRANSPARENT))
        return "".join(segment.text for segment in segments).removesuffix("\n")

    def open_location(self, location):
        self.context.navigator.open_location(location)

    async def press_keys(self, *keys):
        await self.pilot.press(*keys)

    async def type_text(self, text):
        """Post one key event per character of `text`, without waiting between them."""
        for character in text:
            self.app.post_message(events.Key(_KEY_NAMES.get(character, character), character))
        await self.pilot.pause()

    async def wait_until(self, condition, timeout=20):
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition():
            assert self.app.is_running
            assert loop.time() < deadline, f"timed out after {timeout} s:\n{self.screen_text}"
            await self.pilot.pause(0.01)

    async def wait_for_text(self, *texts):
        def has_all_texts():
            screen_text = self.screen_text
            return all(text in screen_text for text in texts)

        await self.wait_until(has_all_texts)

    async def wait_for_text_removed(self, text):
        await self.wait_until(lambda: text not in self.screen_text)

    async def wait_until_idle(self):
        """Wait until only the snapshot worker and one worker per open dialog remain."""
        await self.pilot.pause()
        await self.wait_until(lambda: len(self.app.workers) <= len(self.app.screen_stack))
        await self.pilot.pause()

    async def mount_widget(self, widget):
        """Hide the current view and mount `widget` instead, to test it in isolation."""
        self.view.display = False
        await self.app.router.mount(widget)
        widget.focus()
        await self.pilot.pause()


@asynccontextmanager
async def start_console(*paths, size=(120, 36), **options):
    """Run the console on `paths` and yield its driver once the first scan has finished."""
    app = create_app([str(path) for path in paths], **options)
    async with app.context.deck, app.run_test(size=size) as pilot:
        driver = ConsoleDriver(pilot)
        await driver.wait_until(lambda: app.context.snapshot.progress is None)
        yield driver


class PtyProcess:
    """Runs `command` on a new pseudo-terminal. `output` accumulates the bytes read from it."""

    def __init__(self, *command, size=(120, 36), env=None):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, size[::-1])
        self.initial_attributes = termios.tcgetattr(self.master)
        self.output = b""
        self.process = subprocess.Popen(
            [str(argument) for argument in command],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={"PATH": os.environ["PATH"], "MISSIONDECK_HOME": os.environ["MISSIONDECK_HOME"]}
            | {"TERM": "xterm-256color", "LANG": "C.UTF-8", **(env or {})},
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            os.close(self.master)

    def send_keys(self, keys):
        os.write(self.master, keys.encode())

    def read_output(self, timeout):
        """Return the next chunk of output, or no bytes after `timeout` seconds."""
        chunk = b""
        if select.select([self.master], [], [], timeout)[0]:
            with suppress(OSError):  # The process has exited.
                chunk = os.read(self.master, 1 << 16)
        self.output += chunk
        return chunk

    def wait_for_output(self, text, start=0, timeout=30):
        """Read until `text` occurs in `output` at or after the byte offset `start`."""
        deadline = time.monotonic() + timeout
        while text.encode() not in self.output[start:]:
            assert time.monotonic() < deadline, f"no {text!r} in {self.output[-2000:]!r}"
            has_exited = self.process.poll() is not None
            chunk = self.read_output(0.1)
            assert chunk or not has_exited, self.output[-2000:].decode(errors="replace")
