project('xxhash', version: '0.8.3')

meson.override_dependency('libxxhash', declare_dependency(include_directories: '.'))
