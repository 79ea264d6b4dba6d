doctest = dependency('doctest', version: '>=2.5', required: get_option('tests'), disabler: true, allow_fallback: true, include_type: 'system')

test_settings = {'cpp_args': ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'], 'override_options': ['optimization=1']}
test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    'ops/op_info/elementwise.cpp',
    'ops/op_info/indexing.cpp',
    'ops/op_info/multi_tensor.cpp',
    'ops/op_info/network.cpp',
    'ops/op_info/recurrence.cpp',
    'ops/op_info/reductions.cpp',
    'ops/op_info/conv_pool.cpp',
    'support/support.cpp',
    'support/op_samples.cpp',
    include_directories: project_root,
    dependencies: [rote_dep, doctest],
    kwargs: test_settings,
  ),
  include_directories: project_root,
  dependencies: [rote_dep, doctest, dependency('threads')],
)

rote_tests = executable(
  'rote_tests',
  'ops/attention_test.cpp',
  'ops/autocast_test.cpp',
  'runtime/autograd_test.cpp',
  'runtime/backend_test.cpp',
  'runtime/caches_test.cpp',
  'ops/calls_test.cpp',
  'ops/composite_calls.cpp',
  'ops/growth_test.cpp',
  'ops/value_range_test.cpp',
  'compiler/capture_test.cpp',
  'compiler/deferral_test.cpp',
  'ops/convolution_test.cpp',
  'train/data_test.cpp',
  'train/files_test.cpp',
  'ops/functions_test.cpp',
  'ops/out_test.cpp',
  'runtime/dispatch_mode_test.cpp',
  'runtime/function_test.cpp',
  'compiler/fusion_test.cpp',
  'train/growth_test.cpp',
  'train/idx_test.cpp',
  'train/images_test.cpp',
  'train/libsvm_test.cpp',
  'train/resume_test.cpp',
  'train/save_test.cpp',
  'runtime/inference_test.cpp',
  'support/main.cpp',
  'runtime/memory_test.cpp',
  'train/modules_test.cpp',
  'ops/numerics_test.cpp',
  'ops/ops_test.cpp',
  'train/optimizers_test.cpp',
  'runtime/backward_test.cpp',
  'ops/precision_test.cpp',
  'runtime/profile_test.cpp',
  'ops/recurrence_test.cpp',
  'runtime/registry_test.cpp',
  'ops/scale_test.cpp',
  'ops/sparse_test.cpp',
  'runtime/tensor_test.cpp',
  'runtime/threads_test.cpp',
  'runtime/tuning_test.cpp',
  dependencies: [test_support, dependency('tbb', include_type: 'system'), dependency('zlib'), dependency('dlpack', method: 'cmake', modules: ['dlpack::dlpack'], include_type: 'system')],
  kwargs: test_settings,
)

# Apart from the others, which also run where the sources are not.
released_files = executable(
  'released_files',
  'support/main.cpp',
  'train/foreign_files_test.cpp',
  'train/released_files_test.cpp',
  dependencies: [test_support, dependency('tbb', include_type: 'system')],
  kwargs: test_settings + {'cpp_args': ['-DROTE_TESTS_DIR="@0@"'.format(meson.current_source_dir() / 'data')]},
)
test('released files still open', released_files, env: {'ROTE_LOG': 'error'})

exiting_program = executable('exiting_program', 'train/exiting_program.cpp', dependencies: [rote_dep, dependency('threads')], kwargs: test_settings)
foreach caller : ['loop', 'worker', 'other']
  test('exit while loader workers run: ' + caller + ' thread', exiting_program, args: caller)
endforeach

onednn_threadpool = executable(
  'onednn_threadpool',
  'support/main.cpp',
  'ops/onednn_threadpool_test.cpp',
  dependencies: [test_support, dependency('tbb', include_type: 'system'), dependency('dnnl', method: 'cmake', modules: ['DNNL::dnnl'], include_type: 'system'), dependency('dl')],
  export_dynamic: true,
  kwargs: test_settings,
)
test('the threadpool of oneDNN', onednn_threadpool)

planted = executable('planted', 'tools/profiled_program.cpp', dependencies: rote_dep, kwargs: test_settings)
test('cache-stats', find_program('python3'), args: ['-B', files('tools/cache_stats_test.py'), cache_stats, planted], timeout: 120)

test('includes follow the layers', find_program('python3'), args: files('layers_test.py'))
subdir('stress')
subdir('conformance')

configurations = {
  'caches on, 1 thread': {'ROTE_CACHE': 'on', 'ROTE_TEST_THREADS': '1'},
  'caches on, 8 threads': {'ROTE_CACHE': 'on', 'ROTE_TEST_THREADS': '8'},
  'caches verified, 1 thread': {'ROTE_CACHE': 'verify', 'ROTE_TEST_THREADS': '1'},
  'caches verified, 8 threads': {'ROTE_CACHE': 'verify', 'ROTE_TEST_THREADS': '8'},
  'caches off, baseline vectors': {'ROTE_CACHE': 'off', 'ROTE_CPU_ISA': 'baseline'},
  'one hash for all keys, AVX2 at most': {'ROTE_CACHE': 'collide', 'ROTE_CPU_ISA': 'avx2'},
}
foreach name, environment : configurations
  test(name, rote_tests, env: environment + {'ROTE_LOG': 'error'}, timeout: 600)
endforeach

test('example', find_program('examples/example_test.sh'), args: [fashion_mnist, '--epochs=10', '--batch-size=16'])
support_driver = executable('support_driver', 'examples/support_driver.cpp', include_directories: project_root, link_with: example_support, kwargs: example_settings)
test('example downloader and tokenizer', find_program('python3'), args: ['-B', files('examples/support_test.py'), support_driver], timeout: 120)
test('other examples', find_program('examples/other_examples_test.sh'), args: [examples['pinn'], examples['ppo'], examples['sparse']], timeout: 300)
test(
  'installed, with the programs in the docs',
  find_program('packaging/install_test.sh'),
  args: [meson.project_source_root(), meson.project_build_root(), get_option('prefix'), get_option('libdir'), cpp.cmd_array()],
  depends: [rote, rote_cuda, rote_distributed],
  timeout: 300,
)
test(
  'only the public API is exported',
  find_program('packaging/exports_test.py'),
  args: ['--include', meson.project_source_root() / 'include', '--compiler', cpp.cmd_array()[-1], rote, rote_cuda, rote_distributed],
)

shell_program = find_program('sh')
skip = ['-c', 'echo "skipped: $0"; exit 77']
if cuda_sources.length() > 0
  subdir('cuda/emulator')
  subdir('cuda')
else
  test('CUDA', shell_program, args: skip + 'the CUDA backend is not built')
endif
if distributed_sources.length() > 0 and mpirun.found()
  subdir('distributed')
else
  test('distributed', shell_program, args: skip + 'MPI is not configured')
endif
