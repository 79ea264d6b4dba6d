"""Checks the transcripts in the documentation against the shell."""

import re

from driver import CONTINUATION, DOCS, PROMPT, ShellTest


def read_code_blocks(page: str, language: str) -> list[str]:
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


class Docs(ShellTest):
    def replay(self, page: str) -> None:
        transcript = "".join(read_code_blocks(page, "console")).splitlines()
        typed = [line[6:] for line in transcript if line.startswith((PROMPT, CONTINUATION))]
        self.assertGreater(len(typed), 3)
        terminal = self.prompt()
        first_row = terminal.screen.cursor.y
        for line in typed:
            terminal.enter(line)
        self.assertEqual(terminal.text(first_row).splitlines(), transcript)

    def test_tutorial(self) -> None:
        self.replay("tutorial.md")

    def test_reference(self) -> None:
        self.replay("shell.md")

    def test_complete_programs_run_as_scripts(self) -> None:
        for page in ["training.md", "extending.md"]:
            with self.subTest(page):
                self.check(
                    read_code_blocks(page, "cpp")[0], read_code_blocks(page, "text")[0].splitlines()
                )
