bench_scripts = custom_target(
  'bench_scripts',
  input: files(
    'serving/fp8-decode.lua',
    'serving/w4a16-decode.lua',
    'serving/w4a16-prefill.lua',
    'serving/w4a8.lua',
    'shapes/inductor.lua',
    'shapes/llama.lua',
    'shapes/pow2.lua',
    'shapes/pow2_extended.lua',
    'shapes/search.lua',
    'shapes/sglang.lua',
    'shapes/sweep.lua',
    'suites/block-decode.lua',
    'suites/block-mid.lua',
    'suites/block-prefill.lua',
    'suites/dense.lua',
    'suites/expert-decode.lua',
    'suites/flashinfer.lua',
    'suites/fp8.lua',
    'suites/grouped.lua',
    'suites/masked.lua',
    'suites/mx.lua',
    'suites/nvfp4-decode.lua',
    'suites/nvfp4-prefill.lua',
    'suites/offsets.lua',
    'suites/one-pass.lua',
    'suites/other-models.lua',
    'suites/quantize.lua',
    'suites/small-m.lua',
  ),
  output: 'bench_scripts.c',
  command: [find_program('../templates/embed.sh'), '@INPUT@'],
  capture: true,
)

# The templates' embedder writes the table, which must not take their name.
bench_scripts_lib = static_library('bench_scripts', bench_scripts, c_args: '-Dbsm_templates=bsm_bench_scripts',
                                   include_directories: '../generator')

# Block scales came with cuBLAS 12.9.
has_cublas = cc.has_header_symbol('cublasLt.h', 'CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F', args: cuda_flags)

bench = executable(
  'blocksmith-bench',
  'compare.c',
  'copy.c',
  'levels.c',
  'main.c',
  'match.c',
  'nvfp4.c',
  'overhead.c',
  'peers.c',
  'per_tensor.c',
  'recipes.c',
  'scripts.c',
  'search.c',
  'series.c',
  'tuning.c',
  'winner.c',
  has_cublas ? ['blas_gemm.c', 'blas_library.c'] : 'blas_absent.c',
  link_with: bench_scripts_lib,
  dependencies: tuner_dep,
)

fit = executable('blocksmith-fit', 'fit/main.c', 'fit/samples.c', dependencies: tuner_dep)
