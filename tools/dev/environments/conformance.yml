# For `./dev conformance`.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14=cpu_mkl*
  - numpy
  - msgpack-python
  - pip
