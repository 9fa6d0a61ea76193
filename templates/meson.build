# The templates travel inside the library, as an array of {name, text}.
template_files = files(
  'arch/common.cuh',
  'arch/sm90.cuh',
  'harness.cu',
  'harness_args.h',
  'launch_args.h',
  'runs.cuh',
  'scale_layouts.cuh',
  'sm90/epilogue.cuh',
  'sm90/expand.cuh',
  'sm90/expanding_gemm.cu',
  'sm90/fold.cuh',
  'sm90/folding_gemm.cu',
  'sm90/gemm.cu',
  'sm90/loaders.cuh',
  'sm90/main_loop.cuh',
  'sm90/operands.cuh',
  'sm90/ragged.cuh',
  'sm90/ring.cuh',
  'sm90/roster.cuh',
  'sm90/scale_loaders.cuh',
  'sm90/scheduler.cuh',
  'sm90/split_k.cuh',
  'types.cuh',
)

embedded_templates = custom_target(
  'embedded_templates',
  input: template_files,
  output: 'embedded_templates.c',
  command: [find_program('embed.sh'), '@INPUT@'],
  capture: true,
)

templates_include = include_directories('.')
