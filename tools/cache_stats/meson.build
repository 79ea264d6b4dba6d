cache_stats = executable(
  'cache-stats',
  'child.cpp',
  'comparison.cpp',
  'json.cpp',
  'live_view.cpp',
  'main.cpp',
  'page.cpp',
  dependencies: [
    rote_dep,
    fmt,
    dependency('nlohmann_json', include_type: 'system'),
    dependency('CLI11', allow_fallback: true, include_type: 'system'),
  ],
  override_options: ['optimization=1'],
  install: true,
  install_rpath: ':'.join(['$ORIGIN/..' / get_option('libdir')] + (runtime_rpath == '' ? [] : [runtime_rpath])),
)
alias_target('cache-stats', cache_stats)
