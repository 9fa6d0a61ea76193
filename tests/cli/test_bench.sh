#!/usr/bin/env bash
# The benchmark program on the stand-in driver, whose times are made up and on which cuBLAS does not start.
set -uo pipefail
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

export BSM_EMULATOR_SKIP_REPLAYS=1
layer=(--dtype fp8-block --shape 5x128x256 --cache bench.db)
one=(--config "sm90_swap tile=8x64 stages=2" --no-peers)

test_compare_tunes_checks_and_races() {
    expect 0 "${layer[@]}" --problem "addmm bf16 8x64x128" "${one[@]}" -o results.csv
    has out '^custom$'
    has results.csv '^suite,op,dtype,groups,m,n,k,fast_accum,us,spread_us,torch_scaled_mm,cublas_16,'
    has results.csv '^custom,scaled_mm,fp8-block,1,5,128,256,0,[0-9]+\.[0-9]{2},[0-9.]+,,,,sm90_swap tile=8x64'
    has results.csv '^custom,addmm,bf16,1,8,64,128,0,[0-9]'

    # The winner for another M must not stand in, and the failure must spare the other results.
    expect 1 compare "${layer[@]}" --shape 6x128x256 --no-tune --no-peers -o results.csv
    has err '6x128x256'
    equal "$(cut -d, -f5 results.csv | xargs)" "m 5"
}

test_every_suite_is_built_in() {
    local suite
    expect 0 "${layer[@]}" "${one[@]}"
    for suite in block-decode:12 block-mid:12 block-prefill:12 dense:11 fp8:24 other-models:20 small-m:60 \
        mx:6 nvfp4-decode:24 nvfp4-prefill:32 grouped:12 masked:16 offsets:4 expert-decode:3 flashinfer:120 \
        quantize:4 one-pass:7; do
        expect 1 "${suite%:*}" --cache bench.db --no-tune --no-peers
        has err "${suite#*:} of ${suite#*:} problems failed"
    done
    expect 2 no-such-suite
    has err 'block-decode, block-mid'
}

test_nvfp4_has_sglangs_problems_and_columns() {
    expect 0 nvfp4 --shape 8x64x128 --config "sm90_swap tile=8x64" --no-peers --cache bench.db --format csv
    has out '^provider,m,n,k,time_ms'
    has out '^blocksmith,8,64,128,[0-9]'
    expect 1 nvfp4 --cache bench.db --no-tune --no-peers
    has err '128 of 128 problems failed'
}

test_a_quantizer_races_a_copy() {
    expect 0 --op quantize --dtype fp8-tensor --shape 3x0x128 --config "sm90_quantize tile=32x128" --cache bench.db \
        -o results.csv
    has results.csv '^custom,quantize,fp8-tensor,1,3,0,128,0,[0-9.]+,[0-9.]+,,,[0-9.]+,sm90_quantize tile=32x128'
    expect 1 per-tensor --cache bench.db --no-tune --no-peers
    has err '9 of 9 problems failed'
}

test_the_limit_keeps_both_accumulation_modes() {
    expect 0 recipes --recipe rowwise --shape 8x64x128 --shape 8x64x256 --limit 1 "${one[@]}" \
        --cache bench.db --format csv
    equal "$(column k | xargs), $(column fast_accum | xargs)" "128 128, 1 0"
    equal "$(column pct_of_peak | xargs)" ""
    expect 2 recipes --generator pow2 --shape 8x64x128
}

test_levels_start_cold_and_clean_up() {
    mkdir scratch
    TMPDIR=$PWD/scratch expect 0 levels --dtype bf16 --shape 8x64x64 --level 0 --no-peers --format csv
    equal "$(column contender)" "level 0"
    equal "$(ls scratch)" ""
}

test_search_races_each_shortcut_against_the_exhaustive_winner() {
    TMPDIR=$PWD expect 0 search --dtype bf16 --shape 5x64x64 --level 0 --format csv
    equal "$(column contender | head -n 4 | paste -sd /)" "exhaustive/pruned/model's choice/neighbouring M"
    has out '^all problems,exhaustive,,,0.0,[0-9.]+,100.0,[1-9]'
    has err ' 8x64x64 .* tuned in'
}

run_cases
