# What `./dev` builds with. The linters' and the peers' environments are in tools/dev/environments/.
channels:
  - conda-forge
dependencies:
  - gxx=16
  - meson=1.12
  - ninja=1.13
  - cmake=4.4
  - pkg-config=0.29
  - ccache=4
  - fmt=12.1 # With 12.2 the solver falls back to spdlog 1.10.
  - spdlog=1.17
  - xxhash=0.8
  - tbb-devel=2023
  - onednn-cpu-threadpool=3.13
  - libhwy=1.4
  - sleef=3.9
  - zlib=1.3
  - miniz=3.1
  - libpng=1.6
  - libjpeg-turbo=3
  - libcrc32c=1.1
  - dlpack=1
  - pcre2=10
  - libcurl=8
  - doctest=2.5
  - cli11=2.7
  - nlohmann_json=3.12
  - indicators=2.3
