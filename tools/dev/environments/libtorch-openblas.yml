# A peer for `./dev bench`: LibTorch on OpenBLAS.
channels:
  - conda-forge
dependencies:
  - libtorch=2.13.*=cpu_generic*
  - libblas=*=*openblas
  - gxx=16
