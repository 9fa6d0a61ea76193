# Each program runs twice: on the emulator, and in suite 'gpu' on a real card.
rig = static_library('rig', 'rig.c', 'samples.c', dependencies: test_deps)

# These run again for the portable families: on a card, and on the emulator as the target given here. ./run has the
# same names. The shapes' other cases would take the emulator too long.
portable_runs = {'properties': ['120'], 'shapes': ['89', 'c_may_be_d*'], 'microscaled': ['120'], 'grouped': ['80'],
                 'conversions': ['80']}

foreach name : ['properties', 'shapes', 'numerics', 'microscaled', 'grouped', 'runtime', 'tuner', 'ranks',
                'conditions', 'conversions', 'quantized_values']
  program = executable('test_' + name, 'test_' + name + '.c', link_with: rig, dependencies: test_deps)
  test('emulated_' + name, program, suite: 'kernels', env: emulator_env, depends: emulator_libs, timeout: 280,
       priority: name == 'properties' ? 2 : 1)
  test('gpu_' + name, program, suite: 'gpu', timeout: 1200)
  if name in portable_runs
    run = portable_runs[name]
    test('emulated_portable_' + name, program, args: run.get(1, '*'), suite: 'kernels', depends: emulator_libs,
         env: emulator_env + {'BSM_EMULATOR_ARCH': run[0]}, timeout: 280)
    test('gpu_portable_' + name, program, suite: 'gpu', env: {'BSM_TEST_PORTABLE': '1'}, timeout: 1200)
  endif
endforeach
