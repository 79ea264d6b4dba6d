project(
  'rote',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.12',
  default_options: ['cpp_std=c++23', 'pkgconfig.relocatable=true', 'buildtype=release', 'b_ndebug=if-release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<16')
  error('Rote needs GCC 16 or later, not ' + cpp.version())
endif

fmt = dependency('fmt', version: '>=11', include_type: 'system')
# Used from its header alone, so that hashing inlines.
xxhash = dependency('libxxhash', include_type: 'system').partial_dependency(compile_args: true, includes: true)
libraries = [
  fmt,
  xxhash,
  dependency('spdlog', include_type: 'system'),
  dependency('tbb', version: '>=2021', include_type: 'system'),
  dependency('libhwy', version: '>=1.3', include_type: 'system'),
  dependency('libhwy-contrib', include_type: 'system'),
  dependency('sleef', version: '>=3.6', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  dependency('miniz', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system'),
  dependency('libpng', include_type: 'system'),
  dependency('libjpeg', version: '>=3', include_type: 'system'),
  dependency('Crc32c', method: 'cmake', modules: ['Crc32c::crc32c'], include_type: 'system'),
  dependency('dlpack', method: 'cmake', modules: ['dlpack::dlpack'], include_type: 'system'),
  dependency('dnnl', version: '>=3.11', method: 'cmake', modules: ['DNNL::dnnl'], include_type: 'system'),
  dependency('threads'),
  dependency('dl'),
]

if cpp.get_define('DNNL_CPU_RUNTIME', prefix: '#include <oneapi/dnnl/dnnl_config.h>', dependencies: libraries) != '8u'
  error('oneDNN must be built with ONEDNN_CPU_RUNTIME=THREADPOOL, so that it runs on Rote\'s threads')
endif

# Each layer adds its files of librote to these three lists.
sources = []

# Their vectors are explicit, so that a higher level of optimization would only take longer.
formula_sources = []

# No inner loop is in these.
outer_sources = []

foreach directory : ['base', 'cache', 'runtime', 'ops', 'compiler', 'backends', 'train']
  subdir(directory)
endforeach

# Libraries from an environment of their own come with a newer libstdc++ than the system's. The
# installed library, and programs that any compiler links to it, must find both there.
runtime_dir = dependency('tbb').get_variable(pkgconfig: 'libdir', default_value: '/usr/lib')
runtime_rpath = runtime_dir.startswith('/usr/lib') ? '' : runtime_dir
runtime_link_args = runtime_rpath == '' ? [] : [
  '-L' + runtime_dir,
  '-Wl,-rpath,' + runtime_dir,
  '-Wl,-rpath-link,' + runtime_dir,
]

public_headers = include_directories('include')
project_root = include_directories('.')

flags = cpp.get_supported_arguments(
  # Only an explicit fma fuses, so a formula gives the same bits wherever it is inlined.
  '-ffp-contract=off',
  '-fno-math-errno',
  '-fno-semantic-interposition',
  # Pairing the fields of small structs into vectors stalls on the stores that just wrote them.
  '-fno-tree-slp-vectorize',
  '-Wno-dangling-reference',
)

settings = {'include_directories': public_headers, 'dependencies': libraries, 'gnu_symbol_visibility': 'inlineshidden', 'cpp_args': flags}
arena_flags = 'thread' in get_option('b_sanitize') ? ['-fno-sanitize=thread', '-DROTE_UNDER_TSAN'] : []
is_optimized = get_option('optimization') == '3'

exports = files('tools/packaging/exports.map')
export_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'tools/packaging/exports.map']

rote = shared_library(
  'rote',
  sources,
  kwargs: settings,
  link_whole: [
    static_library('arena', 'backends/cpu/runtime/arena.cpp', kwargs: settings + {'cpp_args': flags + arena_flags}),
    static_library('formulas', formula_sources, kwargs: settings, override_options: is_optimized ? ['optimization=2'] : []),
    static_library('outer', outer_sources, kwargs: settings, override_options: is_optimized ? ['optimization=1'] : []),
  ],
  # Threads call back into the library when they end, so it is never unloaded.
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete', export_args],
  link_depends: exports,
  version: meson.project_version(),
  install: true,
  install_rpath: runtime_rpath,
)

rote_dep = declare_dependency(link_with: rote, include_directories: public_headers)
meson.override_dependency('rote', rote_dep)

own_rpath = ['$ORIGIN'] + (runtime_rpath == '' ? [] : [runtime_rpath])

# For the libraries that stand on librote. No inner loop is in them.
companion_dependencies = [rote_dep, fmt, xxhash, dependency('threads'), dependency('dl')]
companion_settings = {
  'gnu_symbol_visibility': 'inlineshidden',
  'link_depends': exports,
  'override_options': is_optimized ? ['optimization=1'] : [],
  'install': true,
}

subdir('backends/cuda')
rote_cuda = []
if cuda_sources.length() > 0
  # Defined here, since librote looks for it in its own directory.
  rote_cuda = shared_library(
    'rote_cuda',
    cuda_sources,
    kwargs: companion_settings,
    dependencies: companion_dependencies + cuda_dependencies,
    cpp_args: flags + '-DCUDNN_FRONTEND_SKIP_JSON_LIB',
    link_args: [cuda_driver_stub, export_args],
    install_rpath: ':'.join(own_rpath + cuda_rpath),
  )
endif

subdir('train/distributed')
rote_distributed = []
rote_distributed_dep = disabler()
if distributed_sources.length() > 0
  rote_distributed = shared_library(
    'rote_distributed',
    distributed_sources,
    kwargs: companion_settings,
    dependencies: companion_dependencies + distributed_dependencies,
    cpp_args: flags,
    # Its thread and its exit handler outlive any `dlclose`.
    link_args: ['-Wl,-z,nodelete', export_args],
    version: meson.project_version(),
    build_rpath: ':'.join(distributed_rpath),
    install_rpath: ':'.join(own_rpath + distributed_rpath),
  )
  rote_distributed_dep = declare_dependency(link_with: rote_distributed, link_args: distributed_link_args, dependencies: rote_dep)
  meson.override_dependency('rote-distributed', rote_distributed_dep)
endif

subdir('tools/packaging')

# Another project wants only the libraries.
if meson.is_subproject()
  subdir_done()
endif

subdir('examples')
subdir('tools')
subdir('tests')
subdir('bench')
