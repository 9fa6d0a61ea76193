project('blocksmith', 'c',
        version: '0.1.0',
        license: 'Apache-2.0',
        meson_version: '>=0.61',
        default_options: ['c_std=gnu11', 'cpp_std=c++17', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DBSM_VERSION="@0@"'.format(meson.project_version()),
                      '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', language: 'c')

static_deps = get_option('static_deps')
threads = dependency('threads')
libm = cc.find_library('m')
libdl = cc.find_library('dl')

# Headers only: the libraries are opened at run time.
driver_include = get_option('driver_include')
if get_option('python')
  python = import('python').find_installation(pure: false)
  if not import('fs').exists(driver_include / 'cuda.h') # then pip has brought NVIDIA's wheels
    driver_include = run_command(python, '-c', 'import nvidia.cu13 as cuda; print(cuda.__path__[0])',
                                 check: true).stdout().strip() / 'include'
  endif
endif
cuda_flags = ['-isystem' + driver_include]
if get_option('nvrtc_include') != ''
  cuda_flags += '-isystem' + get_option('nvrtc_include')
endif
cuda_headers = declare_dependency(compile_args: cuda_flags)

# Each folder declares NAME_dep for the folders after it.
subdir('templates')
subdir('generator')
subdir('cache')
subdir('runtime')
subdir('tuner')
if get_option('python')
  subdir('runtime/python')
  subdir_done()
endif
subdir('bench')
subdir('tests')
