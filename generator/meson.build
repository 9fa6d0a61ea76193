generator_include = [include_directories('.'), templates_include]

generator_library = static_library(
  'bsm_generator',
  'config.c',
  'conversion.c',
  'device.c',
  'emit.c',
  'family.c',
  'format.c',
  'isa.c',
  'operands.c',
  'portable_plan.c',
  'portable_resolve.c',
  'portable_space.c',
  'problem.c',
  'problem_rules.c',
  'sm90_cooperative.c',
  'sm90_cost.c',
  'sm90_pingpong.c',
  'sm90_operands.c', 'sm90_workspace.c', 'sm90_plan.c',
  'sm90_prelude.c',
  'sm90_resolve.c',
  'sm90_space.c',
  'sm90_swap.c',
  'space.c',
  'status.c',
  'stream.c',
  'stream_plan.c',
  'stream_space.c',
  'text.c',
  'work.c',
  embedded_templates,
  include_directories: generator_include,
  dependencies: libm,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

generator_dep = declare_dependency(link_with: generator_library, include_directories: generator_include,
                                   dependencies: libm)

install_headers('blocksmith_types.h')
