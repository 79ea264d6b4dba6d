rote_cuda_tests = executable(
  'rote_cuda_tests',
  'attention_test.cpp',
  'conv_pool_test.cpp',
  'device_source.cpp',
  'edge_cases_test.cpp',
  'fallbacks_test.cpp',
  'indexing_test.cpp',
  'kernel_cache_test.cpp',
  'lifetime_test.cpp',
  'main.cpp',
  'norms_test.cpp',
  'ops_test.cpp',
  'recurrence_test.cpp',
  'scale_test.cpp',
  'sequences_test.cpp',
  'streams_test.cpp',
  'vendors_test.cpp',
  include_directories: project_root,
  dependencies: [test_support, dependency('dl')],
  kwargs: test_settings,
)

kernel_cache = {'ROTE_KERNEL_CACHE': meson.current_build_dir() / 'kernels'}
test('CUDA on a GPU', rote_cuda_tests, env: kernel_cache, depends: rote_cuda, timeout: 1200)

emulated = kernel_cache + {'LD_PRELOAD': cuda_emulator.full_path(), 'EMULATOR_SOURCES': meson.current_build_dir() / 'kernel_sources'}
needs = {'depends': [rote_cuda, cuda_emulator], 'timeout': 1200, 'priority': 1}
test('CUDA ops on the emulator', rote_cuda_tests, args: '--test-suite=ops', env: emulated + {'ROTE_CUDA_POOL': 'off'}, kwargs: needs)
test('CUDA runtime on the emulator', rote_cuda_tests, args: '--test-suite-exclude=ops', env: emulated, kwargs: needs)
test(
  'CUDA streams on two emulated devices, caches verified',
  rote_cuda_tests,
  args: '--test-suite=streams',
  env: emulated + {'EMULATOR_DEVICES': '2', 'ROTE_CACHE': 'verify'},
  kwargs: needs,
)
test('CUDA from one stream to two', rote_cuda_tests, args: '--test-case=the first side stream*', env: emulated, kwargs: needs)
test('CUDA example on the emulator', find_program('../examples/example_test.sh'), args: [fashion_mnist, '--device=cuda', '--epochs=2', '--batch-size=4'], env: emulated, kwargs: needs)
test('a driver without a GPU', rote_tests, args: '--test-case=a device that does not exist*', env: emulated + {'EMULATOR_DEVICES': '0'}, kwargs: needs)
