# Finds the toolkit. If it is whole, sets `cuda_sources` and what else the library needs.
cuda_option = get_option('cuda')
cuda_sources = []

nvcc = find_program('nvcc', dirs: ['/usr/local/cuda/bin'], version: '>=13', required: cuda_option)
if not nvcc.found()
  summary('CUDA backend', 'no: there is no nvcc 13 or later')
  subdir_done()
endif

nvcc_host = find_program(get_option('nvcc_host_compiler'), required: cuda_option)
if not nvcc_host.found()
  summary('CUDA backend', 'no: nvcc needs ' + get_option('nvcc_host_compiler'))
  subdir_done()
endif

# As NVIDIA's installers, its Python packages and conda lay a toolkit out.
cuda_root = import('fs').parent(import('fs').parent(nvcc.full_path()))
cuda_include_dirs = []
foreach directory : [cuda_root / 'include', cuda_root / 'targets/x86_64-linux/include', get_option('cudnn_dir') / 'include', get_option('cudnn_frontend_dir')]
  if directory.startswith('/') and import('fs').is_dir(directory)
    cuda_include_dirs += '-isystem' + directory
  endif
endforeach
cuda_headers = declare_dependency(compile_args: cuda_include_dirs)
cuda_library_dirs = [cuda_root / 'lib64', cuda_root / 'lib', cuda_root / 'targets/x86_64-linux/lib']
if get_option('cudnn_dir') != ''
  cuda_library_dirs += get_option('cudnn_dir') / 'lib'
endif

cuda_libraries = {}
foreach name : ['nvrtc', 'cudart', 'cublasLt', 'cudnn']
  cuda_libraries += {name: cpp.find_library(name, dirs: cuda_library_dirs + '/usr/lib/x86_64-linux-gnu', required: cuda_option)}
  if not cuda_libraries[name].found()
    summary('CUDA backend', 'no: the toolkit lacks lib' + name)
    subdir_done()
  endif
endforeach
if get_option('cudnn_frontend_dir') == ''
  cudnn_frontend = dependency('cudnn_frontend', required: cuda_option, allow_fallback: true, include_type: 'system')
  if not cudnn_frontend.found()
    summary('CUDA backend', 'no: cudnn-frontend is missing')
    subdir_done()
  endif
else
  cudnn_frontend = declare_dependency()
endif
summary('CUDA backend', 'yes, with ' + cuda_root)

# Linked by its path, so that the directory of stubs is not on the run-time search path.
cuda_driver_stub = run_command(find_program('find'), '-L', cuda_root, '-path', '*/stubs/libcuda.so', '-print', '-quit', check: true).stdout().strip()

device_headers = files(
  '../../include/rote/extend/builtin_attrs.h',
  '../../ops/nn/cell_kinds.h',
  '../../ops/nn/cells.h',
  '../../ops/divisor.h',
  '../../ops/elementwise/formulas.h',
  '../../ops/elementwise/formulas/activations.h',
  '../../ops/elementwise/formulas/arithmetic.h',
  '../../ops/elementwise/formulas/logic.h',
  '../../ops/elementwise/formulas/maths.h',
  '../../ops/optim/multi_tensor_rules.h',
  '../../ops/optim/optimizer_updates.h',
  '../../ops/nn/windows/resample_taps.h',
  '../../ops/optim/optimizer_formulas.h',
  '../../ops/nn/windows/window_geometry.h',
  '../../runtime/device/philox.h',
  '../common/distributions.h',
  '../common/dropout.h',
  '../common/sort_keys.h',
  '../common/square_sum.h',
  'device/arguments.h',
  'device/nn/attention.h',
  'device/nn/attention_arguments.h',
  'device/nn/attention_bias.h',
  'device/nn/channel_norm.h',
  'device/optim/clipping.h',
  'device/tensor/concatenate.h',
  'device/nn/convolution.h',
  'device/nn/cross_entropy.h',
  'device/nn/dropout.h',
  'device/nn/dropout_arguments.h',
  'device/tensor/fill.h',
  'device/functions.h',
  'device/fused.h',
  'device/tensor/indexing.h',
  'device/intrinsics.h',
  'device/nn/layer_norm.h',
  'device/map.h',
  'device/nn/max_pool.h',
  'device/nn/max_pool_tiles.h',
  'device/multi_tensor.h',
  'device/operands.h',
  'device/linalg/matmul.h',
  'device/nn/recurrence.h',
  'device/nn/recurrence_arguments.h',
  'device/reduce.h',
  'device/nn/resample.h',
  'device/row_arguments.h',
  'device/rows.h',
  'device/tensor/scans.h',
  'device/tensor/segmented_sum.h',
  'device/tensor/segmented_sum_arguments.h',
  'device/tensor/selection.h',
  'device/tensor/selection_arguments.h',
  'device/slices.h',
  'device/nn/softmax.h',
  'device/tensor/sorting.h',
  'device/linalg/sparse.h',
  'device/tensor_table.h',
  'device/nn/attention_tiles.h',
  'device/optim/optimizers.h',
  'device/values.h',
  'device/nn/window_arguments.h',
  'device/nn/window_threads.h',
)
embedded_headers = custom_target(
  input: device_headers,
  output: 'embedded_headers.cpp',
  command: [find_program('codegen/embed.py'), '@OUTPUT@', meson.project_source_root(), '@INPUT@'],
)

# Machine code for every major architecture, since a driver that is older than the toolkit cannot
# compile its PTX. Only GPUs newer than the toolkit need the PTX.
sort_object = custom_target(
  input: 'vendor/sort.cu',
  output: 'sort.o',
  depend_files: 'vendor/sort.h',
  command: [
    nvcc, '-std=c++20', '-O2', '-ccbin', nvcc_host.full_path(), '-Xcompiler=-fPIC,-fvisibility=hidden', '-Werror=all-warnings',
    '--gpu-architecture=all-major', '--threads=0',
    '-I', meson.project_source_root(), '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
)

cuda_sources = [embedded_headers, sort_object] + files(
  'kernels/nn/attention.cpp',
  'vendor/attention_cudnn.cpp',
  'runtime/backend.cpp',
  'kernels/nn/channel_norm.cpp',
  'kernels/optim/clipping.cpp',
  'codegen/compiler.cpp',
  'kernels/tensor/concatenate.cpp',
  'kernels/nn/convolution.cpp',
  'kernels/tensor/copy.cpp',
  'kernels/nn/cross_entropy.cpp',
  'vendor/cublas.cpp',
  'vendor/cudnn.cpp',
  'codegen/device_kernel.cpp',
  'codegen/disk_cache.cpp',
  'runtime/driver.cpp',
  'kernels/nn/dropout.cpp',
  'kernels/tensor/elementwise.cpp',
  'runtime/device_assert.cpp',
  'kernels/tensor/fused.cpp',
  'kernels/tensor/generators.cpp',
  'runtime/graph.cpp',
  'kernels/tensor/indexing.cpp',
  'kernels/nn/layer_norm.cpp',
  'codegen/loops.cpp',
  'kernels/linalg/matmul.cpp',
  'kernels/nn/max_pool.cpp',
  'runtime/pinned_memory.cpp',
  'runtime/pool.cpp',
  'runtime/stream_state.cpp',
  'kernels/nn/recurrence.cpp',
  'kernels/tensor/reductions.cpp',
  'kernels/nn/resample.cpp',
  'runtime/resources.cpp',
  'codegen/rows.cpp',
  'kernels/tensor/scans.cpp',
  'kernels/tensor/segmented_sum.cpp',
  'kernels/tensor/selection.cpp',
  'codegen/slices.cpp',
  'kernels/nn/softmax.cpp',
  'kernels/tensor/sorting.cpp',
  'kernels/linalg/sparse.cpp',
  'runtime/launch_sequence.cpp',
  'kernels/optim/optimizers.cpp',
  'codegen/window_grid.cpp',
)
cuda_dependencies = [cuda_headers, cudnn_frontend]
foreach name, library : cuda_libraries
  cuda_dependencies += library
endforeach
cuda_rpath = ':'.join(cuda_library_dirs)
