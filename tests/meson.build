cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# What a test program links: cmocka and every layer up to the tuner.
test_deps = [cmocka, sqlite, threads, libm, cuda_headers]
foreach layer : ['tuner_dep', 'runtime_dep', 'generator_dep', 'cache_dep']
  if is_variable(layer)
    test_deps += get_variable(layer)
    break
  endif
endforeach

# `./run test` counts the cases of a program that reports them as cmocka or TAP does, and any other program as one.
# Suite 'gpu' is left to `./run test --gpu`.
foreach folder : ['emulator', 'unit', 'kernels', 'cli']
  if import('fs').exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
