"""Checks that each layer includes only the layers below it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PUBLIC = "include/rote"

# A layer may include itself, the public headers, the layers listed here, and all that those may.
DEPENDENCIES = {
    PUBLIC: [],
    "base": [],
    "cache": ["base"],
    "runtime": ["cache"],
    "ops": ["runtime"],
    "backends/common": ["ops"],
    "backends/cpu": ["backends/common"],
    "backends/cuda": ["backends/common"],
    "compiler": ["backends/common"],
    "train": ["base"],
    "tools": ["base"],
}


def get_allowed_layers(layer):
    return {PUBLIC, layer}.union(*map(get_allowed_layers, DEPENDENCIES[layer]))


def find_layer(path):
    return next((layer for layer in DEPENDENCIES if path.startswith(layer + "/")), None)


def list_includes():
    for layer in DEPENDENCIES:
        for source in (ROOT / layer).rglob("*"):
            if source.suffix in (".h", ".cpp", ".cu"):
                for header in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE):
                    yield layer, source.relative_to(ROOT), header


def main():
    errors = []
    includes = list(list_includes())
    for layer, source, header in includes:
        target = find_layer(header) or find_layer("include/" + header)
        if target and target not in get_allowed_layers(layer):
            errors.append(f"{source} may not include {header}")
    print(*errors, f"checked {len(includes)} includes", sep="\n")
    return 1 if errors or len(includes) < 500 else 0


if __name__ == "__main__":
    sys.exit(main())
