project('indicators', version: '2.3')

meson.override_dependency('indicators', declare_dependency(include_directories: 'include'))
