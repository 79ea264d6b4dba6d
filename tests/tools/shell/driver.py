"""Runs the shell under test, on a pipe or in a terminal whose screen can be read."""

import os
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

import pexpect
import pyte

PROMPT = "rote>"
CONTINUATION = "  ..."
TIMEOUT_SECONDS = 60
DOCS = Path(__file__).resolve().parents[3] / "docs"


class Terminal:
    def __init__(self, directory: Path, *arguments: str) -> None:
        columns, rows = 100, 500
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.Stream(self.screen)
        variables = {"TERM": "xterm", "XDG_STATE_HOME": str(directory), "NO_COLOR": ""}
        self.process = pexpect.spawn(
            os.path.abspath(os.environ["ROTE_SHELL"]),
            list(arguments),
            cwd=directory,
            env=os.environ | variables,
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None

    def line(self, row: int) -> str:
        cells = self.screen.buffer[row]
        return "".join(cells[column].data for column in range(self.screen.columns)).rstrip()

    def current_line(self) -> str:
        return self.line(self.screen.cursor.y)

    def text(self, first_row: int = 0) -> str:
        """The screen above the cursor's line."""
        return "\n".join(self.line(row) for row in range(first_row, self.screen.cursor.y))

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            try:
                left = max(deadline - time.monotonic(), 0)
                self.stream.feed(self.process.read_nonblocking(1 << 16, left))
            except (pexpect.TIMEOUT, pexpect.EOF) as failure:
                screen = f"{self.text()}\n{self.current_line()}"
                raise AssertionError(f"{type(failure).__name__} at:\n{screen}") from None

    def wait_for_line(self, line: str) -> None:
        self.wait_until(lambda: self.current_line() == line)

    def press(self, keys: str) -> None:
        self.process.send(keys)

    def press_for_prompt(self, keys: str, lines: int = 1) -> str:
        """Sends `keys`, and returns the output between `lines` input lines and the next prompt."""
        row = self.screen.cursor.y + lines
        self.press(keys)
        self.wait_until(
            lambda: self.screen.cursor.y >= row and self.current_line() in (PROMPT, CONTINUATION)
        )
        return self.text(row)

    def enter(self, line: str) -> str:
        return self.press_for_prompt(line + "\r")

    def wait_for_exit(self) -> int | None:
        self.process.expect(pexpect.EOF, timeout=TIMEOUT_SECONDS)
        self.process.wait()
        status: int | None = self.process.exitstatus
        return status


class ShellTest(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *arguments: str) -> Terminal:
        terminal = Terminal(self.directory, *arguments)
        self.addCleanup(terminal.process.close, force=True)
        return terminal

    def prompt(self, *arguments: str) -> Terminal:
        terminal = self.start(*arguments)
        terminal.wait_for_line(PROMPT)
        return terminal

    def pipe(
        self, source: str, *arguments: str, program: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [program or os.path.abspath(os.environ["ROTE_SHELL"]), *arguments],
            input=source,
            cwd=self.directory,
            env={"PATH": os.defpath},
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
        )

    def check(self, source: str, printed: list[str], errors: list[str] | None = None) -> None:
        """`errors` has the start of each message, after its file and line."""
        result = self.pipe(source)
        marker = ": error: "
        found = [line.split(marker)[1] for line in result.stderr.splitlines() if marker in line]
        self.assertEqual(len(found), len(errors or []), result.stderr)
        for message, start in zip(found, errors or [], strict=True):
            self.assertEqual(message[: len(start)], start)
        self.assertEqual(result.stdout.splitlines(), printed)
        self.assertEqual(result.returncode, 1 if errors else 0)
        if not errors:
            self.assertEqual(result.stderr, "")
