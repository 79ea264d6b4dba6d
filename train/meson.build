sources += files(
  'io/libsvm.cpp',
  'optim/clipping.cpp',
  'optim/fused_optimizers.cpp',
  'optim/gradient_groups.cpp',
  'optim/optimizer.cpp',
)

outer_sources += files(
  'data/loader.cpp',
  'io/checkpoint.cpp',
  'io/formats.cpp',
  'io/idx.cpp',
  'io/images.cpp',
  'io/numpy.cpp',
  'io/pickle.cpp',
  'io/safetensors.cpp',
  'io/tensorboard.cpp',
  'io/torch.cpp',
  'io/zip.cpp',
  'nn/layers.cpp',
  'nn/module.cpp',
  'nn/recurrent.cpp',
  'nn/transformer.cpp',
  'optim/grad_scaler.cpp',
  'optim/lbfgs.cpp',
  'optim/schedules.cpp',
)
