project('fmt', 'cpp', version: '12.1.0')

headers = include_directories('include')
fmt = static_library('fmt', 'src/format.cc', 'src/os.cc', include_directories: headers, gnu_symbol_visibility: 'hidden')
meson.override_dependency('fmt', declare_dependency(link_with: fmt, include_directories: headers))
