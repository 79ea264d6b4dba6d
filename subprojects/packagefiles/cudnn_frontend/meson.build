project('cudnn_frontend', version: '1.36.0')

meson.override_dependency('cudnn_frontend', declare_dependency(include_directories: 'include'))
