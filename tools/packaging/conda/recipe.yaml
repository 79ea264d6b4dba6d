# For rattler-build. The package has the CPU library, without CUDA or MPI.
context:
  version: 0.1.0

package:
  name: rote
  version: ${{ version }}

source:
  path: ../../..

build:
  number: 0
  script:
    - meson setup build $MESON_ARGS --wrap-mode nodownload -Dcuda=disabled -Dtests=disabled -Dexamples=disabled
    - meson install -C build

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=4.4
    - meson >=1.12
    - ninja
    - pkg-config
  host:
    - cli11
    - dlpack 1.*
    - fmt 12.1.*
    - libcrc32c 1.1.*
    - libhwy 1.4.*
    - libjpeg-turbo 3.*
    - libpng 1.6.*
    - miniz 3.1.*
    - nlohmann_json 3.12.*
    - onednn-cpu-threadpool 3.13.*
    - sleef 3.9.*
    - spdlog 1.17.*
    - tbb-devel 2023.*
    - xxhash 0.8.*
    - zlib 1.3.*
  run:
    - onednn-cpu-threadpool 3.13.*
  run_exports:
    - ${{ pin_subpackage('rote', upper_bound='x.x') }}

tests:
  - files:
      source:
        - tests/packaging/user/
    requirements:
      run:
        - ${{ compiler('cxx') }}
        - cmake >=4.4
        - ninja
        - pkg-config
    script:
      - cd tests/packaging/user
      - pkg-config --exact-version ${{ version }} rote
      - $CXX -std=c++23 train.cpp $(pkg-config --cflags --libs rote) -o train
      - ./train
      - cmake -S . -B build -G Ninja
      - cmake --build build --target train
      - build/train

about:
  summary: An eager tensor runtime for C++23, with LibTorch's API
  license: Apache-2.0
  license_file: LICENSE
