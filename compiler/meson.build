sources += files(
  'ir/bound_kernel.cpp',
  'trace/deferral.cpp',
  'trace/executor.cpp',
  'trace/trace.cpp',
  'trace/trace_cache.cpp',
)

outer_sources += files(
  'ir/graph.cpp',
  'passes/dead_code.cpp',
  'passes/fused_region.cpp',
  'passes/fusion.cpp',
  'passes/memory.cpp',
  'passes/pipeline.cpp',
  'trace/cuda_graphs.cpp',
  'trace/verification.cpp',
)
