sqlite = dependency('sqlite3', version: '>=3.31')
if static_deps
  # Through pkg-config, the archive would bring along zlib, which only SQLite's shell uses.
  sqlite = declare_dependency(dependencies: [
    sqlite.partial_dependency(compile_args: true),
    cc.find_library('sqlite3', static: true, dirs: sqlite.get_variable(pkgconfig: 'libdir')),
  ])
endif
zstd = dependency('libzstd', static: static_deps)
xxhash_headers = dependency('libxxhash', version: '>=0.8').partial_dependency(compile_args: true)

cache_lib = static_library(
  'bsm_cache',
  files('cubins.c', 'error.c', 'export.c', 'functions.c', 'merge.c', 'path.c', 'prune.c', 'results.c', 'schema.c',
        'sql.c', 'store.c'),
  dependencies: [sqlite, zstd, xxhash_headers, threads, libm, libdl],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# Distributions build these archives for executables. They link into a shared library only once their symbols are
# hidden, which also keeps them apart from the SQLite and zstd of the program that loads us.
cache_dep = declare_dependency(
  link_with: cache_lib,
  include_directories: '.',
  link_args: static_deps ? ['-Wl,--exclude-libs,libsqlite3.a:libzstd.a'] : [],
)
