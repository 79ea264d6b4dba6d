#!/usr/bin/env python3
"""Prints docs/api.md: the declarations and doc comments of the public headers.

The arguments are compiler options. The functions that tools/reference.cpp documents are left out.
"""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from clang.cindex import (
    AccessSpecifier,
    Cursor,
    CursorKind,
    Diagnostic,
    Index,
    PrintingPolicy,
    PrintingPolicyProperty,
    TranslationUnit,
)

INCLUDE = Path(__file__).resolve().parent.parent / "include"
LINE_WIDTH = 110
INTRODUCTION = """# Classes and other declarations

<!-- Written by `./dev reference`. -->

Every public declaration that is not in the [function reference](reference.md), by header.
`<rote/rote.h>` includes all but `rote/distributed.h` and those under `rote/extend`."""

CLASS_KINDS = (CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL, CursorKind.CLASS_TEMPLATE)
# The headers' view of include/rote/lists/.
EMPTY_LISTS = [
    (INCLUDE / "rote/lists/methods.h", "\n"),
    (INCLUDE / "rote/lists/functions.h", "\n"),
    (INCLUDE / "rote/lists/elementwise.h", "#define ROTE_UNARY_OPS(X)\n#define ROTE_BINARY_OPS(X)"),
]


def is_documented(cursor: Cursor) -> bool:
    is_template_parameter = cursor.kind.name.startswith("TEMPLATE_")
    is_forward_declaration = cursor.kind in CLASS_KINDS and not cursor.is_definition()
    return (
        (cursor.kind.is_declaration() or cursor.kind == CursorKind.CONCEPT_DECL)
        and cursor.kind not in (CursorKind.CXX_ACCESS_SPEC_DECL, CursorKind.FRIEND_DECL)
        and cursor.access_specifier != AccessSpecifier.PRIVATE
        and cursor.semantic_parent == cursor.lexical_parent
        and not (is_template_parameter or is_forward_declaration or cursor.is_deleted_method())
    )


def wrap_text(text: str, indent: str, subsequent_indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        LINE_WIDTH,
        initial_indent=indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    )


def format_declaration(cursor: Cursor, indent: str) -> list[str]:
    """Returns the lines of a declaration, with its comment and, for a class, its members."""
    policy = PrintingPolicy.create(cursor)
    for name in ("TerseOutput", "PolishForDeclaration"):
        policy.set_property(getattr(PrintingPolicyProperty, name), True)
    text = cursor.pretty_printed(policy).replace("inline ", "")
    if re.search("detail::(TensorImpl|AttrsType|Plan)", text):
        return []
    has_members = cursor.kind in CLASS_KINDS or cursor.kind == CursorKind.ENUM_DECL
    if has_members:
        text = re.sub(r"\s*\{\s*\}$", "", text)
    text = re.sub(r" (&+|\*)(?=[\w.,)>]|$)", r"\1 ", text)
    text = re.sub(r" (?=[,)>]|\.\.\.)", "", " ".join(text.split()))
    if cursor.access_specifier == AccessSpecifier.PROTECTED:
        text = f"protected: {text}"
    comment = " ".join(re.sub("///<?", "", cursor.raw_comment or "").split())
    lines = wrap_text(comment, f"{indent}// ", f"{indent}// ")
    members = [
        line
        for member in cursor.get_children()
        if has_members and is_documented(member)
        for line in format_declaration(member, f"{indent}  ")
    ]
    if len(members) == 1 or (cursor.kind == CursorKind.ENUM_DECL and "//" not in "".join(members)):
        text, members = f"{text} {{ {' '.join(member.strip() for member in members)} }}", []
    ending = " {" if members else "," if cursor.kind == CursorKind.ENUM_CONSTANT_DECL else ";"
    lines += wrap_text(text + ending, indent, f"{indent}    ")
    return [*lines, *members, f"{indent}}};"] if members else lines


def collect_lines(scope: Cursor, path: str, sections: dict[Path, list[str]]) -> None:
    """Appends the declarations in the namespace `path` to the section of each header."""
    for cursor in scope.get_children():
        header = Path(str(cursor.location.file))
        if not header.is_relative_to(INCLUDE) or "detail" in (cursor.spelling, header.parent.name):
            continue
        if cursor.kind == CursorKind.NAMESPACE:
            collect_lines(cursor, f"{path}::{cursor.spelling}".removeprefix("::"), sections)
        elif path and is_documented(cursor):
            lines = sections[header]
            marker = f"// namespace {path}"
            if [line for line in lines if line.startswith("// namespace ")][-1:] != [marker]:
                lines.append(marker)
            lines += format_declaration(cursor, "")


def main() -> int:
    headers = sorted(
        (path for path in INCLUDE.rglob("*.h") if path.parent.name not in ("lists", "detail")),
        key=lambda path: ("extend" in path.parts, path.name != "tensor.h", path),
    )
    source = "".join(f'#include "{header}"\n' for header in headers)
    unit = Index.create().parse(
        "api.cpp",
        ["-std=c++23", f"-I{INCLUDE}", *sys.argv[1:]],
        [("api.cpp", source), *EMPTY_LISTS],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    errors = [error for error in unit.diagnostics if error.severity >= Diagnostic.Error]
    if errors:
        print(*errors, sep="\n", file=sys.stderr)
        return 1
    sections: dict[Path, list[str]] = defaultdict(list)
    collect_lines(unit.cursor, "", sections)
    print(INTRODUCTION)
    for header in filter(sections.get, headers):
        print(f"\n## {header.relative_to(INCLUDE)}\n", "```c++", *sections[header], "```", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
