example_libraries = []
foreach name : ['CLI11', 'indicators', 'nlohmann_json', 'libcurl', 'libpcre2-8']
  example_libraries += dependency(name, required: get_option('examples'), disabler: true, allow_fallback: true, include_type: 'system')
endforeach

# Their time is spent in the library.
example_settings = {'dependencies': [rote_dep, example_libraries], 'override_options': ['optimization=1']}
example_support = static_library('example_support', 'hub.cpp', 'options.cpp', 'tokenizer.cpp', kwargs: example_settings)

examples = {}
foreach name : ['dcgan', 'fashion_mnist', 'gpt2', 'pinn', 'ppo', 'resnet', 'sparse']
  examples += {name: executable(name, name + '.cpp', link_with: example_support, kwargs: example_settings)}
endforeach
fashion_mnist = examples['fashion_mnist']
fashion_mnist_ranks = executable(
  'fashion_mnist_ranks',
  'fashion_mnist_ranks.cpp',
  link_with: example_support,
  kwargs: example_settings + {'dependencies': [rote_distributed_dep, example_libraries]},
)
