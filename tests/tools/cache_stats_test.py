"""Runs cache-stats on profiled_program.cpp. The arguments are the two programs."""

import fcntl
import json
import os
import pty
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import unittest
from html.parser import HTMLParser
from pathlib import Path

TOOL, PROGRAM = map(os.path.abspath, sys.argv[1:3])


def run(*arguments):
    return subprocess.run([TOOL, *arguments], capture_output=True, text=True, check=False)


def profile(*command):
    result = run("--json", "run.json", "--", *command)
    return result, load_report()


def load_report():
    return json.loads(Path("run.json").read_text())


def get_plan_cache(report):
    return next(cache for cache in report["caches"] if cache["name"] == "plan")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


class CacheStatsTest(unittest.TestCase):
    def setUp(self):
        directory = self.enterContext(tempfile.TemporaryDirectory())
        os.chdir(directory)
        os.mkdir("tmp")
        os.environ["TMPDIR"] = os.path.abspath("tmp")

    def tearDown(self):
        self.assertEqual(os.listdir("tmp"), [])
        del os.environ["TMPDIR"]

    def test_counts_are_exact_however_the_program_ends(self):
        for fault, status in {"": 0, "status": 7, "crash": 139, "kill": 137}.items():
            result, report = profile(PROGRAM, fault)
            self.assertEqual((result.returncode, result.stdout), (status, "worked\n"))
            self.assertIn("99.00%", result.stderr)
            counts = [get_plan_cache(report)[k] for k in ("hits", "misses", "evictions", "entries")]
            self.assertEqual(counts, [198, 2, 0, 2])
            calls = {op["op"]: op["calls"] for op in report["ops"]}
            self.assertEqual(calls, {"linear": 100, "relu": 100})
            self.assertEqual(report["findings"], [])

    def test_counts_are_summed_across_processes(self):
        for command in ([PROGRAM, "fork"], ["sh", "-c", '"$0" & "$0"; wait', PROGRAM]):
            report = profile(*command)[1]
            self.assertEqual(sum(op["calls"] for op in report["ops"]), 400)

    def test_injected_faults_are_reported(self):
        expected = {
            "batch": "input 0, extent 0 took 100 values",
            "small": "evicted",
            "finalize": "finalize had dropped",
            "sparse": "100 calls fell back to dense",
        }
        for fault, text in expected.items():
            result, report = profile(PROGRAM, fault)
            self.assertIn(text, " ".join(finding["problem"] for finding in report["findings"]))
            self.assertIn(text, result.stderr)

    def test_signals_reach_the_program(self):
        command = [TOOL, "--json", "run.json", PROGRAM, "hang"]
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tool:
                tool.stdout.readline()
                tool.send_signal(signal_number)
                self.assertIn(b"Findings", tool.communicate()[1])
                self.assertEqual(tool.returncode, 128 + signal_number)
            self.assertEqual(get_plan_cache(load_report())["hits"], 198)

    def test_live_view_and_ctrl_c_on_a_terminal(self):
        child, terminal = pty.fork()
        if child == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
            os.execv(TOOL, [TOOL, "--live", "--", PROGRAM, "hang"])
        output = b""
        while b"relu" not in output or b"worked" not in output:
            output += os.read(terminal, 4096)
        self.assertNotIn(b"Findings", output)
        os.write(terminal, b"\x03")
        while b"Findings" not in output:
            output += os.read(terminal, 4096)
        self.assertIn(b"\x1b[r", output)
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 130)
        os.close(terminal)

    def test_names_are_escaped(self):
        name = '</td><script>alert("&amp;")</script>'
        outputs = ["--json", "run.json", "--trace", "trace.json", "--html", "page.html"]
        run(*outputs, PROGRAM, "batch", name)
        self.assertEqual(load_report()["scopes"][0]["name"], name)
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        self.assertEqual(sum(event["name"] == name for event in events), 100)
        self.assertEqual(sum(event["name"] == "linear" for event in events), 100)
        page = Page(Path("page.html").read_text())
        self.assertIn(name, page.texts)
        self.assertIn("polyline", page.tags)
        self.assertFalse(page.tags & {"script", "link", "img"})
        result = run(*outputs, PROGRAM, "", os.fsdecode(b"\x1b[2J\xff"))
        self.assertIn("\\x1b[2J\\xff", result.stderr)
        self.assertEqual(load_report()["scopes"][0]["name"], "\x1b[2J\ufffd")

    def test_fail_under(self):
        for rate, fault, status in [
            ("0.99", "", 0),
            ("99%", "", 0),
            ("99.5", "", 1),
            ("0.5", "batch", 1),
            ("1", "status", 7),
            ("most", "", 125),
        ]:
            self.assertEqual(run("--fail-under", rate, PROGRAM, fault).returncode, status, rate)
        self.assertEqual(run("--fail-under", "0.5", "true").returncode, 1)

    def test_comparison(self):
        run("--json", "before.json", PROGRAM, "batch")
        run("--json", "after.json", PROGRAM)
        path = Path("after.json")
        path.write_text("\ufeff" + path.read_text(), newline="\r\n")
        result = run("--compare", "before.json", "after.json")
        self.assertRegex(result.stdout, r"plan misses +200 +2 +-99%")
        self.assertRegex(result.stdout, r"linear: input 0, extent 0 +99 +0 ")

    def test_format_1_still_loads(self):
        old = str(Path(__file__).parent.parent / "data/cache_stats_format_1.json")
        self.assertRegex(run("--compare", old, old).stdout, r"plan misses +2 +2 +0%")

    def test_bad_input_is_explained(self):
        Path("deep.json").write_text("[" * 100_000)
        Path("other.json").write_text("{}")
        for arguments, status, text in [
            ([], 125, "name a program"),
            (["./missing"], 127, "cannot run './missing'"),
            (["--json", "no/such.json", PROGRAM], 125, "cannot write 'no/such.json'"),
            (["--compare", "deep.json", "deep.json"], 125, "nested too deeply"),
            (["--compare", "other.json", "other.json"], 125, "not from cache-stats"),
            (["--", "false"], 1, "made no call"),
        ]:
            result = run(*arguments)
            self.assertEqual((result.returncode, result.stdout), (status, ""))
            self.assertIn(text, result.stderr)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    unittest.main(argv=sys.argv[:1])
