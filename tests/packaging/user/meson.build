project('user', 'cpp', default_options: ['cpp_std=c++14'])

executable('train', 'train.cpp', dependencies: dependency('rote'), override_options: ['cpp_std=c++23'])
executable('unrelated_target', 'unrelated_target.c++')
