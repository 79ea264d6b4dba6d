foreach name : ['bridge', 'trainer']
  executable(name, name + '.cpp', dependencies: [rote_dep, dependency('nlohmann_json', include_type: 'system')], build_by_default: false, override_options: ['optimization=1'])
endforeach
