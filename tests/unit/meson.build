# Each name is one cmocka program, test_NAME.c, which runs in the repository's root.
unit_tests = [
  'conversion_rules',
  'fuzz',
  'levels',
  'lookup',
  'nvrtc',
  'overlap',
  'problem',
  'statistics',
  'lua',
  'search',
  'shapes_file',
  'shard',
  'store',
  'store_file',
  'table',
  'upkeep',
]

foreach name : unit_tests
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: test_deps)
  test(name, program, suite: 'unit', workdir: meson.project_source_root(), timeout: 120)
endforeach

test('serving', executable('test_serving', 'test_serving.c', dependencies: test_deps), suite: 'unit',
     env: emulator_env, depends: emulator_libs, timeout: 120)

test('abi', executable('test_abi', 'test_abi.c', link_with: libblocksmith, dependencies: cmocka,
                       include_directories: ['../../runtime', '../../generator']), suite: 'unit')
