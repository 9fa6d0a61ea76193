# Each script takes the CLI's path and reports its cases as TAP.
test('cli_without_gpu', find_program('test_without_gpu.sh'), args: cli, suite: 'cli', protocol: 'tap', timeout: 300)
test('cli_on_emulator', find_program('test_on_emulator.sh'), args: cli, suite: 'cli', protocol: 'tap', timeout: 300,
     env: emulator_env, depends: emulator_libs)
test('cli_fleet', find_program('test_fleet.sh'), args: cli, suite: 'cli', protocol: 'tap', timeout: 300,
     env: emulator_env, depends: emulator_libs)
test('cli_model', find_program('test_model.sh'), args: cli, suite: 'cli', protocol: 'tap', timeout: 300,
     env: emulator_env, depends: emulator_libs)
test('cli_targets', find_program('test_targets.sh'), args: cli, suite: 'cli', protocol: 'tap', timeout: 300,
     env: emulator_env, depends: emulator_libs)
test('bench_on_emulator', find_program('test_bench.sh'), args: bench, suite: 'cli', protocol: 'tap', timeout: 300,
     env: emulator_env, depends: emulator_libs)
test('fit', find_program('test_fit.sh'), args: [fit, cli], suite: 'cli', protocol: 'tap', timeout: 300)
