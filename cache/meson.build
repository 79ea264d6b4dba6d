sources += files(
  'cache_state.cpp',
  'caches.cpp',
  'fallbacks.cpp',
  'table.cpp',
)
