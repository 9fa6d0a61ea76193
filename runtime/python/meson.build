# A wheel holds what is tagged python-runtime. The library, its headers and the command line lie inside the package,
# so they are linked again here: a wheel has no symbolic links, and no place of its own for a library.
package = python.get_install_dir() / 'blocksmith'
in_wheel = {'install': true, 'install_tag': 'python-runtime'}

install_subdir('blocksmith', install_dir: python.get_install_dir(), install_tag: 'python-runtime',
               exclude_directories: '__pycache__')
python.install_sources('_blocksmith_cli.py', '_blocksmith_plugins.py')
install_data('../blocksmith.h', '../../generator/blocksmith_types.h', install_dir: package / 'include',
             install_tag: 'python-runtime')

packaged_library = shared_library('blocksmith', link_whole: runtime_library, dependencies: runtime_needs,
                                  link_args: export_only_api, install_dir: package / 'lib', kwargs: in_wheel)
executable('blocksmith-cli', '../../tuner/cli/main.c', dependencies: tuner_dep, install_dir: package / 'bin',
           kwargs: in_wheel)
python.extension_module('_native', 'native.c', 'tensors.c', limited_api: '3.10', link_with: packaged_library,
                        include_directories: [runtime_include, generator_include], link_args: '-Wl,-rpath,$ORIGIN/lib',
                        subdir: 'blocksmith', kwargs: in_wheel)
