#!/usr/bin/env python3
"""Write the C++ file that holds the device headers' text, named as `#include` names them.

usage: embed.py OUTPUT ROOT HEADER...
"""

import sys
from pathlib import Path


def get_include_name(header: Path, root: Path) -> str:
    return str(header.relative_to(root)).removeprefix("include/")


def main() -> None:
    output, root, *headers = (Path(argument).resolve() for argument in sys.argv[1:])
    entries = "".join(
        f'{{"{get_include_name(header, root)}", '
        f'R"embedded({header.read_text("utf-8")})embedded"}},\n'
        for header in headers
    )
    output.write_text(
        '#include "backends/cuda/codegen/compiler.h"\n'
        "std::span<const rote::cuda::EmbeddedHeader> rote::cuda::embedded_headers() {\n"
        f"static constexpr EmbeddedHeader kHeaders[] = {{\n{entries}}};\n"
        "return kHeaders;\n}\n",
        "utf-8",
    )


if __name__ == "__main__":
    main()
