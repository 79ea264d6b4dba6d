# Open MPI's own transports only, so that no test leaves this machine.
launcher = [mpirun.full_path(), '--allow-run-as-root', '--oversubscribe', '--bind-to', 'none', '--mca', 'pml', 'ob1', '--mca', 'osc', 'sm']
in_memory = launcher + ['--mca', 'btl', 'self,sm']
on_loopback = launcher + ['--mca', 'btl', 'self,tcp', '--mca', 'btl_tcp_if_include', 'lo']

rank_settings = test_settings + {'dependencies': [test_support, rote_distributed_dep, mpi, dependency('zlib'), dependency('dl')]}
rank_main = static_library('rank_main', 'main.cpp', include_directories: project_root, dependencies: [rote_dep, doctest], kwargs: test_settings)
rank_tests = executable(
  'rank_tests',
  'checkpoint_test.cpp',
  'collectives_test.cpp',
  'data_parallel_test.cpp',
  'loader_test.cpp',
  'mpi_threads_test.cpp',
  link_whole: rank_main,
  kwargs: rank_settings,
)
trainer = executable('trainer', 'trainer.cpp', include_directories: project_root, dependencies: rote_distributed_dep, kwargs: test_settings)

start = find_program('env')
limits = {'timeout': 300, 'suite': 'distributed'}
test('two ranks on loopback', start, args: [on_loopback, '-n', '2', rank_tests], kwargs: limits)
test('three ranks in shared memory, caches verified', start, args: [in_memory, '-n', '3', rank_tests], env: {'ROTE_CACHE': 'verify'}, kwargs: limits)
test('two ranks in network namespaces', find_program('namespaces_test.sh'), args: [rank_tests, launcher], kwargs: limits)
test('jobs that resume, and ranks that die', find_program('jobs_test.sh'), args: [trainer, in_memory], kwargs: limits)
test(
  'example on two ranks',
  find_program('../examples/example_test.sh'),
  args: [fashion_mnist_ranks, '--epochs=10', '--batch-size=21'],
  env: {'ROTE_TEST_LAUNCHER': ' '.join(in_memory + ['-n', '2'])},
  kwargs: limits,
)

if has_nccl
  nccl_emulator = shared_library(
    'nccl',
    'cuda/nccl.cpp',
    soversion: '2',
    include_directories: project_root,
    link_with: cuda_emulator,
    dependencies: [cuda_headers, mpi],
    override_options: ['optimization=1'],
  )
  nccl_tests = executable('nccl_tests', 'cuda/nccl_test.cpp', link_whole: rank_main, kwargs: rank_settings)
  on_two_gpus = limits + {
    'args': [in_memory, '-n', '2', '-x', 'LD_PRELOAD=@0@:@1@'.format(cuda_emulator.full_path(), nccl_emulator.full_path()), nccl_tests],
    'env': kernel_cache + {'EMULATOR_DEVICES': '2'},
    'depends': [rote_cuda, nccl_emulator],
  }
  test('two ranks on the CUDA and NCCL emulators', start, kwargs: on_two_gpus)
  test('NCCL errors and timeouts end the job', find_program('cuda/watchdog_test.sh'), kwargs: on_two_gpus)
endif
