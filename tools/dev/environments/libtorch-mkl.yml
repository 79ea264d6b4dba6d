# A peer for `./dev bench`: LibTorch on MKL.
channels:
  - conda-forge
dependencies:
  - libtorch=2.14.*=cpu_mkl*
  - gxx=16
