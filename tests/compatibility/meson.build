program_of_release = executable('program_0.1', '0.1/program.c', include_directories: '0.1/include',
                                link_with: [libblocksmith, emulator_driver], dependencies: cuda_headers)
test('releases', find_program('test_releases.sh'), args: [cli, program_of_release], suite: 'cli', protocol: 'tap',
     timeout: 300, env: emulator_env + {'BSM_EMULATOR_SKIP_REPLAYS': '1'}, depends: emulator_libs)
