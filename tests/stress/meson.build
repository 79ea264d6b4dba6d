rote_stress = executable(
  'rote_stress',
  'failures.cpp',
  'memory.cpp',
  'random_programs.cpp',
  'threads.cpp',
  objects: rote_tests.extract_objects('support/main.cpp'),
  dependencies: [test_support, dependency('tbb', include_type: 'system'), dependency('zlib')],
  kwargs: test_settings,
)
test('stress, in brief', rote_stress, env: {'ROTE_LOG': 'error'}, timeout: 300)
