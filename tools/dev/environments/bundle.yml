channels:
  - conda-forge
dependencies:
  - patchelf=0.19
  - xz=5
