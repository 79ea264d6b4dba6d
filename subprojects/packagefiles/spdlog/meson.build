project('spdlog', 'cpp', version: '1.17.0')

meson.override_dependency(
  'spdlog',
  declare_dependency(include_directories: 'include', compile_args: '-DSPDLOG_FMT_EXTERNAL', dependencies: dependency('fmt')),
)
