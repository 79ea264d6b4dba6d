# For `./dev lint` and `./dev reference`.
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clangxx=22
  - python-clang=22
  - ruff=0.16
  - mypy=2
  - shellcheck
