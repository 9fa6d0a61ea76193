runtime_include = include_directories('.')
runtime_needs = [generator_dep, cache_dep, cuda_headers, threads, libdl]

runtime_library = static_library(
  'bsm_runtime',
  'compile_memo.c',
  'compiler.c',
  'driver.c',
  'handles.c',
  'launch.c',
  'launcher.c',
  'load.c',
  'lookup.c',
  'miss_log.c',
  'open.c',
  'overlap.c',
  'prepare.c',
  'winners.c',
  c_args: '-DBSM_NVRTC_DIR="@0@"'.format(get_option('nvrtc_dir')),
  dependencies: runtime_needs,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# The tuner and the tests see the insides; users see the shared library and its two headers.
runtime_dep = declare_dependency(link_with: runtime_library, include_directories: runtime_include,
                                 dependencies: runtime_needs)

export_only_api = '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'
libblocksmith = shared_library(
  'blocksmith',
  link_whole: runtime_library,
  dependencies: runtime_needs,
  link_args: export_only_api,
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: '0', # the API only grows, so the soname must not follow the version
  install: true,
)

install_headers('blocksmith.h')
import('pkgconfig').generate(name: 'blocksmith', version: meson.project_version(),
                             description: 'Launches tuned block-scaled GEMM kernels from a cache',
                             libraries: ['-L${libdir}', '-lblocksmith'])

# The stub's file name is not its soname, so the example can never load it in place of the driver.
libcuda_stub = custom_target(
  'libcuda_stub',
  output: 'libcuda_stub.so',
  command: [find_program('stub-libcuda.sh'), '@OUTPUT@', driver_include, cc.cmd_array()],
)
executable('example', 'example.c', link_with: [libblocksmith, libcuda_stub],
           include_directories: '../generator', dependencies: cuda_headers)
