# Finds Open MPI. If it is there, sets `distributed_sources` and what else the library needs.
distributed_sources = []
mpi_dir = get_option('mpi_dir')

if mpi_dir == ''
  mpi = dependency('ompi-c', version: '>=4', required: get_option('distributed'), include_type: 'system')
  mpi_library_dir = mpi.found() ? mpi.get_variable(pkgconfig: 'libdir') : ''
else
  mpi_library_dir = mpi_dir / 'lib'
  mpi = cpp.find_library('mpi', dirs: mpi_library_dir)
endif
if not mpi.found()
  summary('Distributed library', 'no: it needs -Ddistributed and Open MPI')
  subdir_done()
endif
mpi = declare_dependency(
  dependencies: mpi,
  compile_args: ['-DOMPI_SKIP_MPICXX'] + (mpi_dir == '' ? [] : ['-isystem' + mpi_dir / 'include']),
)
mpirun = find_program(mpi_dir == '' ? 'mpirun' : mpi_dir / 'bin/mpirun', required: false, disabler: true)

distributed_sources = files(
  'consistency_check.cpp',
  'bucket.cpp',
  'checkpoint.cpp',
  'collectives.cpp',
  'data_parallel.cpp',
  'process_group.cpp',
  'loader.cpp',
  'mpi.cpp',
  'reducer.cpp',
  'replica.cpp',
)
distributed_dependencies = [mpi]
distributed_rpath = mpi_library_dir.startswith('/usr/lib') ? [] : [mpi_library_dir]
# A linker with a sysroot does not follow the library's own path to MPI.
distributed_link_args = distributed_rpath == [] ? [] : ['-Wl,-rpath-link,' + mpi_library_dir]

has_nccl = cuda_sources.length() > 0 and cpp.has_header('nccl.h', dependencies: cuda_headers)
if has_nccl
  distributed_sources += files('cuda/nccl.cpp', 'cuda/watchdog.cpp')
  distributed_dependencies += declare_dependency(compile_args: '-DROTE_HAS_NCCL', dependencies: cuda_headers)
  distributed_rpath += cuda_rpath
endif
summary('Distributed library', has_nccl ? 'yes, with NCCL' : 'yes, without NCCL')
