cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# What a test program links: cmocka and every layer up to the tuner.
test_deps = [cmocka, sqlite, tuner_dep]

# `./run test` counts the cases of a program that reports them as cmocka or TAP does, and any other program as one.
# Suite 'gpu' is left to `./run test --gpu`.
subdir('emulator')
subdir('unit')
subdir('kernels')
subdir('cli')
subdir('compatibility')
