add_languages('cpp', native: false)

# No sanitizers, which cannot follow fibres; no unloading, as threads may outlive a dlclose.
stand_in = {
  'override_options': ['b_sanitize=none', 'optimization=3'],
  'link_args': ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'],
}

emulator_driver = shared_library('cuda',
  files('driver/device.cpp', 'driver/launch.cpp', 'driver/memory.cpp', 'driver/stream.cpp', 'driver/symbols.cpp',
        'machine/faults.cpp', 'machine/fibre.cpp', 'machine/grid.cpp', 'machine/mbarrier.cpp', 'machine/memory.cpp',
        'machine/mma_sync.cpp', 'machine/numbers.cpp', 'machine/scheduler.cpp', 'machine/shared.cpp', 'machine/sync.cpp', 'machine/tma.cpp',
        'machine/tcgen05.cpp', 'machine/wgmma.cpp'),
  soversion: '1',
  cpp_args: ['-fno-semantic-interposition', '-ffp-contract=fast'],
  dependencies: [cuda_headers, threads, libdl],
  kwargs: stand_in)

emulator_nvrtc = shared_library('emulator_nvrtc', 'nvrtc.cpp',
  cpp_args: ['-DHOST_COMPILER="@0@"'.format(meson.get_compiler('cpp').cmd_array()[-1]),
             '-DKERNEL_HEADERS="@0@"'.format(meson.current_source_dir() / 'kernel'),
             '-DKERNEL_CACHE="@0@"'.format(meson.current_build_dir() / 'compiled'),
             '-DDRIVER_LIBRARY="@0@"'.format(emulator_driver.full_path())],
  dependencies: [cuda_headers, threads],
  kwargs: stand_in)

emulator_libs = [emulator_driver, emulator_nvrtc]
emulator_env = {'LD_LIBRARY_PATH': meson.current_build_dir(), 'BLOCKSMITH_NVRTC': emulator_nvrtc.full_path()}

foreach name : ['driver', 'faults', 'instructions']
  program = executable('test_' + name, 'selftest/test_' + name + '.c', 'selftest/support.c',
                       link_with: emulator_libs, dependencies: [cmocka, cuda_headers, threads])
  test('emulator_' + name, program, suite: 'emulator', env: emulator_env,
       workdir: meson.current_source_dir() / 'selftest', timeout: 120)
endforeach
