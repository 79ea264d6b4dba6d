sources += files(
  'error.cpp',
  'log.cpp',
  'pool.cpp',
  'threads.cpp',
)

outer_sources += files(
  'file.cpp',
)
