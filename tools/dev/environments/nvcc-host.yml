# For nvcc 13.0, which cannot read the standard headers of GCC 16.
channels:
  - conda-forge
dependencies:
  - gxx=15
