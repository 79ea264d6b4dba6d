# For `./dev packages`.
channels:
  - conda-forge
dependencies:
  - rattler-build=0.63
