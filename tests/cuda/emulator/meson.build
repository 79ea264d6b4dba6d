# Named like the driver, so that preloading it satisfies the CUDA library's need for one.
cuda_emulator = shared_library(
  'cuda',
  'cublaslt.cpp',
  'cudnn.cpp',
  'cudnn_graph.cpp',
  'driver.cpp',
  'launch.cpp',
  'machine.cpp',
  'nvrtc.cpp',
  'real_nvrtc.cpp',
  soversion: '1',
  include_directories: project_root,
  dependencies: [cuda_headers, cuda_libraries['cublasLt'], dependency('dl'), cpp.find_library('m')],
  cpp_args: ['-DEMULATOR_DIR="@0@"'.format(meson.current_source_dir()), '-DEMULATOR_COMPILER="@0@"'.format(cpp.cmd_array()[-1]), '-fno-semantic-interposition'],
  override_options: ['optimization=2'],
)
