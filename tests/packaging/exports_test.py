#!/usr/bin/env python3
"""Checks that each symbol a library exports is in a public header, or is marked as private."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PRIVATE = "ROTE_PRIVATE"


def run_command(*command: str, stdin_text: str = "") -> str:
    return subprocess.run(
        command, input=stdin_text, capture_output=True, text=True, check=True
    ).stdout


def preprocess_headers(include: Path, compiler: str) -> str:
    """Rote's headers with their macros expanded, and without the standard library's."""
    headers = [path for path in include.rglob("*.h") if path.parent.name != "lists"]
    source = "".join(f'#include "{header}"\n' for header in headers)
    text = run_command(
        compiler, "-std=c++23", "-E", f"-I{include}", "-xc++", "-", stdin_text=source
    )
    pieces = re.split(r'^# \d+ "(.*?)".*$', text, flags=re.MULTILINE)
    return "".join(
        code
        for file, code in zip(pieces[1::2], pieces[2::2], strict=True)
        if file.startswith(str(include))
    )


def list_exports(library: str) -> list[tuple[str, str]]:
    """Returns the name and version of each exported symbol."""
    lines = run_command("nm", "--dynamic", "--demangle", "--defined-only", library).splitlines()
    parts = [line[19:].partition("@") for line in lines if line[17] != "A"]
    return [(name, version.lstrip("@")) for name, _, version in parts]


def split_qualified_name(symbol: str) -> list[str]:
    """The namespaces, classes and name, without template arguments, parameters or result."""
    name = re.sub(r"\[abi:\w+\]", "", symbol)
    name = re.sub(r"operator\b.*", "operator", name)
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return name.partition("(")[0].split()[-1].replace("~", "").split("::")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--include", type=Path, required=True)
    parser.add_argument("--compiler", required=True)
    parser.add_argument("libraries", nargs="+")
    arguments = parser.parse_args()

    text = preprocess_headers(arguments.include.resolve(), arguments.compiler)
    identifiers = set(re.findall(r"\w+", text))
    defined = set(re.findall(r"\b(?:class|struct)\s+(?:\w+::)*(\w+)[^;{()]*\{", text))
    forward_declared = set(re.findall(r"\b(?:class|struct)\s+(\w+);", text)) - defined

    def is_public(symbol: str) -> bool:
        path = split_qualified_name(symbol)
        return (
            path[0] == "rote" and identifiers.issuperset(path) and forward_declared.isdisjoint(path)
        )

    problems = []
    for library in arguments.libraries:
        exported = list_exports(library)
        public = [name for name, version in exported if version != PRIVATE]
        print(f"{library}: {len(public)} public, {len(exported) - len(public)} private")
        if not exported:
            problems.append(f"{library} exports nothing")
        problems += [
            f"{library} exports {name}, which no public header has; see tools/packaging/exports.map"
            for name in public
            if not is_public(name)
        ]
    print("\n".join(problems))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
