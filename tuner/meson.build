# Distributions disagree on the name of Lua's pkg-config file.
lua = dependency('lua5.4', 'lua-5.4', 'lua54', 'lua', version: ['>=5.4', '<5.5'], static: static_deps)

tuner_sources = files(
  'compile_pool.c',
  'csv.c',
  'entries.c',
  'file.c',
  'problem_list.c',
  'protocol.c',
  'shapes_file.c',
  'shard.c',
  'stored.c',
  'table.c',
  'tune.c',
  'worker.c',
  'worker_process.c',
  'cli/cache_command.c',
  'cli/candidates.c',
  'cli/command.c',
  'cli/cover_command.c',
  'cli/diff_command.c',
  'cli/dispatch.c',
  'cli/doctor_command.c',
  'cli/flags.c',
  'cli/lanes.c',
  'cli/problem_flags.c',
  'cli/progress.c',
  'cli/report_command.c',
  'cli/retune_command.c',
  'cli/space_command.c',
  'cli/tune_command.c',
  'cli/upkeep_command.c',
  'harness/exact.c',
  'harness/harness.c',
  'harness/judge.c',
  'harness/race.c',
  'harness/statistics.c',
  'harness/workload.c',
  'lua/lists.c',
  'lua/records.c',
  'lua/sandbox.c',
  'lua/space_script.c',
  'lua/standard.c',
  'lua/sweep_script.c',
  'report/charts.c',
  'report/page.c',
  'report/plot.c',
  'report/standings.c',
)

tuner_uses = [runtime_dep, cuda_headers, threads, libm]
tuner_lib = static_library('bsm_tuner', tuner_sources, dependencies: tuner_uses + lua, gnu_symbol_visibility: 'hidden')
tuner_dep = declare_dependency(link_with: tuner_lib, include_directories: '.', dependencies: tuner_uses)

cli = executable('blocksmith', 'cli/main.c', dependencies: tuner_dep, install: true)
