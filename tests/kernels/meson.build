# Each program runs twice: on the emulator, and in suite 'gpu' on a real card.
rig = static_library('rig', 'rig.c', 'samples.c', dependencies: test_deps)

# These run again for the portable families; ./run has the same names. On a card all their cases run. For the emulator,
# each has its targets, and the cases that are worth their time there.
portable_runs = {
  'properties': {'120': '*', '100': 'sm100*'},
  'shapes': {'89': 'c_may_be_d*'},
  'microscaled': {'120': '*', '100': 'block_scales*', '90': 'each_row_of_b*'},
  'grouped': {'80': '*'},
  'conversions': {'80': '*'},
  'packed': {'89': 'a_batch_invariant*'},
  'fused': {'80': '*'},
  'layers': {'80': '*'},
}

foreach name : ['properties', 'shapes', 'numerics', 'bounds', 'microscaled', 'grouped', 'runtime', 'tuner', 'ranks',
                'conditions', 'preparing', 'conversions', 'quantized_values', 'packed', 'fused', 'layers',
                'placement', 'head_start']
  program = executable('test_' + name, 'test_' + name + '.c', link_with: rig, dependencies: test_deps)
  test('emulated_' + name, program, suite: 'kernels', env: emulator_env, depends: emulator_libs, timeout: 280,
       priority: name == 'properties' ? 2 : 1)
  test('gpu_' + name, program, suite: 'gpu', timeout: 1200)
  if name in portable_runs
    foreach arch, cases : portable_runs[name]
      test('emulated_sm' + arch + '_' + name, program, args: cases, suite: 'kernels', depends: emulator_libs,
           env: emulator_env + {'BSM_EMULATOR_ARCH': arch, 'BSM_TEST_PORTABLE': '1'}, timeout: 280)
    endforeach
    test('gpu_portable_' + name, program, suite: 'gpu', env: {'BSM_TEST_PORTABLE': '1'}, timeout: 1200)
  endif
endforeach
