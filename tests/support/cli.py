"""The installed `stoker` command, in a pipe or on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pyte

from support.files import wait_until

STOKER = str(Path(sys.executable).with_name("stoker"))


class Cli(contextlib.ExitStack):
    def __call__(self, *arguments, status=0):
        done = subprocess.run([STOKER, *map(str, arguments)], capture_output=True, text=True, errors="replace")
        assert done.returncode == status, done.stdout + done.stderr
        assert "stoker/cli" not in done.stderr, done.stderr  # a traceback of stoker's own
        return done

    def json(self, command, *arguments, status=0):
        return json.loads(self(command, "--json", *arguments, status=status).stdout)

    def terminal(self, *arguments):
        terminal = Terminal([STOKER, *map(str, arguments)])
        self.callback(terminal.close)
        return terminal


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGHUP, signal.SIGINT):  # pytest under nohup, or in the background, hands them on ignored
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    """A real pseudo-terminal, with pyte to say what a person would see on it."""

    def __init__(self, command, columns=100, rows=40):
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**os.environ, "TERM": "xterm"},
            start_new_session=True,
            preexec_fn=_take_the_terminal,
        )
        os.close(slave)

    @property
    def lines(self):
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0)[0] and (data := os.read(self._master, 65536)):
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip().splitlines()

    def shows(self, text):
        return wait_until(lambda: (lines := self.lines) and text in "\n".join(lines) and lines)

    def type(self, keys):
        os.write(self._master, keys)

    def wait(self):
        wait_until(lambda: self.lines is not None and self.process.poll() is not None)
        return self.process.returncode

    def hang_up(self):
        master, self._master = self._master, None
        os.close(master)

    def close(self):
        self.process.kill()
        self.process.wait()
        if self._master is not None:
            self.hang_up()
