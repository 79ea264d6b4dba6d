"""The commands, scripts, and the installed program."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from driver import ShellTest


class Commands(ShellTest):
    def test_help(self) -> None:
        printed = self.pipe(":help\n:help conv2d").stdout
        self.assertIn(":time CODE", printed)
        self.assertIn("conv2d(const Tensor& input", printed)
        self.assertIn("groups (an integer; default 1)", printed)

    def test_caches_count_calls(self) -> None:
        printed = self.pipe(
            "auto x = ones({2}).exp();\n:caches\nfor (int i = 0; i < 25; ++i) x.exp();\n:caches"
        ).stdout
        before, after = map(int, re.findall(r"^plan +\S+ +(\d+)", printed, re.MULTILINE))
        self.assertEqual(after - before, 25)

    def test_time(self) -> None:
        source = """int runs = 0;
            :time ++runs, std::this_thread::sleep_for(std::chrono::milliseconds(5))
            runs"""
        report, runs = self.pipe(source).stdout.splitlines()
        match = re.fullmatch(r"([\d.]+) ms per run \(median of (\d+) runs; the first .*\)", report)
        assert match, report
        self.assertGreaterEqual(float(match[1]), 5)
        self.assertEqual(int(match[2]) + 1, int(runs))

    def test_plot(self) -> None:
        rows = self.pipe(":plot tensor({10, 20}), std::vector{-1.5, 3.0}").stdout.splitlines()
        self.assertEqual((rows[0][:6], rows[9][:6]), ("   3 ┤", "-1.5 ┤"))
        self.assertEqual(rows[11].split(), ["10", "20"])
        # A rising line starts further left on each lower row.
        starts = [len(row[6:]) - len(row[6:].lstrip()) for row in rows[:10]]
        self.assertEqual(starts, sorted(set(starts), reverse=True))
        self.assertEqual((starts[-1], len(rows[0][6:])), (0, 60))
        gaps = self.pipe(":plot tensor({0.0, 1.0, 2.0}).log()").stdout
        self.assertIn("1 of 3 points are not finite", gaps)

    def test_image(self) -> None:
        source = """
            auto ramp = linspace(0, 1, 8).expand({2, 8});
            :image ramp
            :image ramp * 10 - 3
            data::write_png(ramp.unsqueeze(0), "a ramp.png");
            :image a ramp.png
            :load a ramp.png
            :image ones({2, 1600})
        """
        self.check(source, [" .:+oO#@"] * 3 + ["a_ramp: uint8[3, 2, 8]", "@" * 80])

    def test_load_paths_with_special_characters(self) -> None:
        source = r"""
            save({{"w", ones({2})}}, "it's \"1\" \\ {}.safetensors");
            :load it's "1" \ {}.safetensors
            it_s__1______["w"]
            save({{"only", ones({3})}}, "int.npy");
            :load "int.npy"
        """
        listing = 'it_s__1______["w"]: float32[2]'
        self.check(source, [listing, "tensor([1., 1.], float32[2])", "file_int: float32[3]"])

    def test_load_source(self) -> None:
        (self.directory / "lib").mkdir()
        (self.directory / "lib/base.h").write_text("inline int base() { return 40; }")
        (self.directory / 'lib/my "f".cpp').write_text('#include "base.h"\nint f = base() + 2;')
        (self.directory / "bad.cpp").write_text("1\nmissing\n2\n")
        (self.directory / "self.cpp").write_text(":load self.cpp")
        source = ':load lib/my "f".cpp\nf\n:load bad.cpp\n:load self.cpp'
        errors = ["use of undeclared", "stopped loading bad.cpp", "self.cpp loads itself", "stop"]
        self.check(source, ["42", "1"], errors)

    def test_bad_arguments(self) -> None:
        (self.directory / "binary.so").write_bytes(b"\x7fELF\0")
        cases = {
            ":plto x": "there is no command ':plto'; did you mean ':plot'?",
            ":time": "usage: :time CODE",
            ":caches now": "usage: :caches",
            ":help rleu": "there is no function or op named 'rleu'; did you mean 'relu'?",
            ":load absent.cpp": "cannot read absent.cpp: No such file",
            ":load .": "cannot read .: Is a directory",
            ":load binary.so": "binary.so is not UTF-8 text",
            ":plot ones({2, 2})": "plot: a curve has one axis",
            ":plot ones({0})": "plot: there are no finite values",
            ":plot ones({2}), ones({3})": "plot: x has 2 values, but y has 3",
            ":image ones({2, 4, 4})": "image: the shape must be [height, width] or",
        }
        self.check("\n".join(cases), [], list(cases.values()))


class Scripts(ShellTest):
    def test_bom_shebang_and_crlf(self) -> None:
        source = "\ufeff#!/usr/bin/env rote-shell\r\n#define TWO \\\r\n 2\r\nwrong\r\nTWO // end"
        (self.directory / "script.cpp").write_bytes(source.encode())
        result = self.pipe("", "script.cpp")
        self.assertEqual((result.stdout, result.returncode), ("2\n", 1))
        self.assertRegex(result.stderr, "^script.cpp:4: error: use of undeclared")

    def test_exit_status(self) -> None:
        self.check("", [])
        self.check("1\n:quit\nmissing", ["1"])
        self.assertEqual(self.pipe("exit(3);").returncode, 3)
        missing = self.pipe("", "absent.cpp")
        self.assertEqual(missing.returncode, 1)
        self.assertIn("cannot read absent.cpp", missing.stderr)

    def test_effects_happen_once_and_variables_are_destroyed(self) -> None:
        source = """
            namespace once { bool noted = bool(std::ofstream("log", std::ios::app) << "a"); }
            std::ofstream file("log", std::ios::app);
            file << "b"
        """
        self.check(source, [])
        self.assertEqual((self.directory / "log").read_text(), "ab")


class Installed(ShellTest):
    def test_installation_is_relocatable(self) -> None:
        build, first = Path(os.environ["ROTE_BUILD"]), self.directory / "first"
        options = ["--no-rebuild", "--quiet", "--tags", "shell", "--destdir", str(first)]
        subprocess.run(["meson", "install", "-C", build, *options], check=True)
        [module] = first.rglob("rote-shell-module")
        shutil.copy(build / "librote.so.0", module.parent)
        moved = first.rename(self.directory / "moved here")
        [program] = moved.rglob("rote-shell")
        source = """
            #include <rote/optim.h>
            ones({1}) + 1
            std::cout << std::ifstream("/proc/self/maps").rdbuf();
        """
        printed = self.pipe(source, program=program).stdout.splitlines()
        self.assertEqual(printed[0], "tensor([2.], float32[1])")
        for name in ["librote.so", "Rote.pcm"]:
            self.assertIn(str(moved), next(line for line in printed if name in line))
