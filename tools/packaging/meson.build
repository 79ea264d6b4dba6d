# What is installed beside the libraries, so that other builds find them wherever the tree is moved.
install_subdir('../../include/rote', install_dir: get_option('includedir'))

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'rote',
  description: 'An eager tensor runtime with cached dispatch',
  libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lrote', runtime_link_args],
)
if distributed_sources.length() > 0
  pkgconfig.generate(
    name: 'rote-distributed',
    description: 'Data-parallel training for Rote, on MPI and NCCL',
    requires: 'rote',
    libraries: ['-L${libdir}', '-lrote_distributed', distributed_link_args],
  )
endif

cmake = import('cmake')
cmake_dir = get_option('libdir') / 'cmake/rote'
cmake.write_basic_package_version_file(name: 'rote', version: meson.project_version(), compatibility: 'SameMinorVersion', install_dir: cmake_dir)
configure_file(
  input: 'roteConfig.cmake.in',
  output: 'roteConfig.cmake',
  format: 'cmake@',
  configuration: {
    'VERSION': meson.project_version(),
    'INCLUDE_DIR': import('fs').relative_to(get_option('prefix') / get_option('includedir'), get_option('prefix') / get_option('libdir')),
    'LINK_OPTIONS': ';'.join(runtime_link_args),
    'DISTRIBUTED_LINK_OPTIONS': ';'.join(get_variable('distributed_link_args', [])),
  },
  install_dir: cmake_dir,
)
