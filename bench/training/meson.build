training_settings = {'include_directories': project_root, 'dependencies': rote_dep, 'build_by_default': false, 'override_options': ['optimization=2']}
training_models = static_library('training_models', 'models.cpp', kwargs: training_settings)
executable('time_models', 'time_models.cpp', link_with: training_models, kwargs: training_settings)

if cuda_sources.length() > 0
  # A program that links to the emulator has it in place of NVIDIA's driver and libraries.
  emulated_settings = training_settings + {
    'link_with': [static_library('emulated_models', 'emulated_models.cpp', kwargs: training_settings), training_models, cuda_emulator],
    'dependencies': [rote_dep, cuda_libraries['cublasLt'], dependency('threads')],
    'override_options': ['optimization=1'],
  }
  dry_run = executable('dry_run', 'dry_run.cpp', kwargs: emulated_settings + {'build_by_default': true})
  executable('kernel_report', 'kernel_report.cpp', kwargs: emulated_settings)
  foreach mode : ['eager', 'captured']
    test(mode + ' CUDA training steps stay within their bounds', dry_run, args: [mode, files(mode + '_bounds.tsv')], depends: rote_cuda, timeout: 120)
  endforeach
  test(
    'miniature models train on the emulator',
    executable('miniature_test', 'miniature_test.cpp', link_with: training_models, kwargs: training_settings + {'build_by_default': true}),
    env: emulated,
    depends: [rote_cuda, cuda_emulator],
    timeout: 600,
  )
endif

if cuda_sources.length() > 0
  cupti = cpp.find_library('cupti', dirs: cuda_library_dirs + (cuda_root / 'extras/CUPTI/lib64'), required: false, disabler: true)
  # It shares PyTorch's process, so it brings its own standard library.
  shared_module(
    'kernel_times',
    'kernel_times.cpp',
    dependencies: [cuda_headers, cupti],
    cpp_args: '-isystem' + cuda_root / 'extras/CUPTI/include',
    link_args: ['-static-libstdc++', '-static-libgcc', '-Wl,--exclude-libs,ALL'],
    build_by_default: false,
  )
endif
