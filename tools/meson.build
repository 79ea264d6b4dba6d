reference = executable('reference', 'reference.cpp', dependencies: rote_dep, build_by_default: get_option('tests').allowed(), override_options: ['optimization=1'])
test('the reference is up to date', reference, args: files('../docs/reference.md'))

subdir('cache_stats')
subdir('shell')
