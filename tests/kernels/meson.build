# Each program runs twice: on the emulator, and in suite 'gpu' on a real card.
rig = static_library('rig', 'rig.c', 'samples.c', dependencies: test_deps)

foreach name : ['properties', 'shapes', 'numerics', 'microscaled', 'grouped', 'runtime', 'tuner', 'ranks',
                'conditions', 'conversions', 'quantized_values']
  program = executable('test_' + name, 'test_' + name + '.c', link_with: rig, dependencies: test_deps)
  test('emulated_' + name, program, suite: 'kernels', env: emulator_env, depends: emulator_libs, timeout: 280,
       priority: name == 'properties' ? 2 : 1)
  test('gpu_' + name, program, suite: 'gpu', timeout: 1200)
endforeach
