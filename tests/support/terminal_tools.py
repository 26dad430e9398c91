"""Typing into hitrun through a real terminal."""

import contextlib
import os
import pty
import select
import time

from harness import need

PLAIN = "-nx -q -iex 'set style enabled off' -iex 'set pagination off' -iex 'set confirm off'"


class Keyboard:
    """hitrun, with a terminal as its controlling one."""

    def __init__(self, project, *words):
        need("setsid")
        self._project, self.screen, self._seen = project, "", 0
        self._ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = project.start(*words, prefix=["setsid", "--ctty"], env={"TERM": "xterm"}, **streams)
        os.close(theirs)

    def _read(self, deadline):
        assert select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0], self.screen
        with contextlib.suppress(OSError):  # Everyone has left the terminal.
            self.screen += os.read(self._ours, 4096).decode(errors="replace")
            return True
        return False

    def answer(self, words, keys=""):
        deadline = time.monotonic() + 120
        while (place := self.screen.find(words, self._seen)) < 0:
            assert self._read(deadline), self.screen
        self._seen = place + len(words)
        os.write(self._ours, keys.encode())

    def finish(self):
        deadline = time.monotonic() + 120
        while self._read(deadline):
            pass
        result = self._project.finish(self.process)
        os.close(self._ours)
        assert "Traceback" not in self.screen, self.screen
        return result
