if get_option('bench').allowed()
  # At the optimization level that the peers' builds get.
  foreach name : ['main', 'unseen', 'layers', 'modules', 'sequences', 'machine', 'sweep', 'sparse', 'growth', 'one_line']
    executable(name, name + '.cpp', include_directories: project_root, dependencies: rote_dep, build_by_default: false, override_options: ['optimization=2'])
  endforeach
  executable('ranks', 'ranks.cpp', include_directories: project_root, dependencies: rote_distributed_dep, build_by_default: false, override_options: ['optimization=2'])
  subdir('training')
endif
