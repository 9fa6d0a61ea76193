#!/usr/bin/env bash
# The command line on the stand-in driver, whose times are made up.
set -uo pipefail
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

layer=(--dtype fp8-block --shape 8x128x256)
one=(--config "sm90_swap tile=8x64 stages=2")
other=(--config "sm90_swap tile=8x64 stages=3")

test_tune_resumes_and_the_cache_explains_it() {
    expect 0 tune "${layer[@]}" "${one[@]}" --format csv
    equal "$(column result) $(column candidates) $(column resumed)" "new 1 0"
    lacks err $'\x1b'

    expect 0 tune "${layer[@]}" "${one[@]}" "${other[@]}" --format csv
    equal "$(column candidates) $(column resumed)" "2 1"
    expect 0 tune "${layer[@]}" "${one[@]}" "${other[@]}" --format csv
    equal "$(column result) $(column resumed) $(column compiled)" "kept 2 0"
    local winner time_us
    winner=$(column config) time_us=$(column time_us)
    [[ $time_us =~ ^[1-9][0-9]*\.[0-9]{2}$ ]] || fail "the time is '$time_us'"

    expect 0 cache ls --format csv
    equal "$(column time_us) $(column state) $(column config)" "$time_us current $winner"
    has out 'blocksmith emulator'

    expect 0 cache explain "${layer[@]}" --format csv
    equal "$(column kind | xargs)" "choice measurement measurement"
    has out ",choice,exact,8,$time_us,.*,$winner,"
    expect 0 cache explain --dtype fp8-block --shape 5x128x256 --format csv
    has out ",choice,nearest[^,]*,8,.*,$winner,"

    expect 0 tune "${layer[@]}" "${one[@]}" --retune --format csv
    equal "$(column resumed)" 0
}

test_a_log_gets_a_line_for_each_problem() {
    export BSM_EMULATOR_SKIP_REPLAYS=1
    expect 1 tune "${layer[@]}" --shape 0x128x256 --problem "quantize fp8-row 8x0x128" "${one[@]}" --format csv
    has err '^blocksmith: \[1/3\] scaled_mm fp8-block 8x128x256 out=bf16: [0-9.]+ us, in [0-9.]+ s'
    has err '^blocksmith: \[2/3\] scaled_mm fp8-block 0x128x256 out=bf16: skipped'
    has err '^blocksmith: \[3/3\] quantize .*: failed$'
    equal "$(wc -l <out)" 2
    expect 0 tune "${layer[@]}" "${one[@]}" --arch sm_90a
    has err '^blocksmith: \[1/1\] .*: unmeasured, in '
    expect 0 check "${layer[@]}" "${one[@]}"
    has err '^blocksmith: \[1/1\] .*: 1 passed, 0 failed, in '
}

test_a_failed_candidate_is_reported_and_explained() {
    export BSM_EMULATOR_REJECT='SPLIT = 2'
    local rejected=(--config "sm90_swap tile=8x64 split=2")
    expect 0 tune "${layer[@]}" "${one[@]}" "${rejected[@]}" --format csv
    equal "$(column failed)" 1
    has err 'split=2 .*failed \(compile\)'
    expect 0 cache explain "${layer[@]}"
    has out 'failure .*split=2 .*compile: .*BSM_EMULATOR_REJECT'

    expect 1 check "${layer[@]}" "${one[@]}" "${rejected[@]}" --format csv
    equal "$(column passed) $(column failed) $(column checked)" "1 1 results"
    expect 0 check "${layer[@]}" "${one[@]}"
}

native=(--config "sm120_block_scaled tile=32x64")

test_an_unproven_family_serves_once_it_has_passed_on_the_card() {
    export BSM_EMULATOR_ARCH=120
    local fp4=(--dtype mxfp4 --shape 32x64x256)
    expect 1 tune "${fp4[@]}" "${native[@]}" --arch sm_120a
    has err 'only after a check on the card'
    expect 0 tune --dtype mxfp4 --shape 4096x4096x4096 --arch sm_120a --cache image.db
    has out 'unmeasured +portable '

    expect 0 cache explain "${fp4[@]}"
    has out 'choice .*portable '
    expect 0 tune "${fp4[@]}" "${native[@]}"
    expect 0 cache explain "${fp4[@]}"
    has out 'choice .*sm120_block_scaled '
}

test_the_portable_family_wins_where_the_unproven_one_fails() {
    export BSM_EMULATOR_ARCH=120 BSM_EMULATOR_SKIP_REPLAYS=1 BSM_EMULATOR_REJECT='DECODE = false'
    expect 0 tune --dtype mxfp4 --shape 256x256x512 --format csv
    has err 'sm120_block_scaled .*failed'
    has out ',portable '
}

test_check_with_no_problem_reports_on_the_card() {
    export BSM_EMULATOR_ARCH=120 BSM_EMULATOR_REJECT='TYPE[] = {E4M3'
    expect 1 check "${native[@]}"
    has out '^card .*blocksmith emulator.*sm_120a'
    has out '^scaled_mm nvfp4 .*sm120_block_scaled +1 +0 *$'
    has out '^scaled_mm mxfp8.*sm120_block_scaled +0 +1 +.*compile: .*BSM_EMULATOR_REJECT'
    has out '^total +[1-9] +[1-9] +results were compared'
    expect 1 check --config "sm90_swap tile=8x64"
    has err 'runs on sm_90a, not on sm_120a'
    refused 'no problem is given' check --dtype bf16
}

# Forty configs with one cubin.
bands=()
for band in {1..40}; do bands+=(--config "sm90_swap tile=8x64 stages=2 band=$band"); done

test_a_pruned_search_times_few_and_resumes() {
    export BSM_EMULATOR_SKIP_REPLAYS=1
    expect 0 tune --dtype fp8-block --shape 2x128x256 "${other[@]}"
    expect 0 tune "${layer[@]}" "${bands[@]}" --search pruned --format csv
    local tried
    tried=$(column candidates)
    ((tried > 12 && tried <= 25)) || fail "$tried is not between the scouts and the quota, with the neighbour's winner"
    equal "$(column compiled)" 0
    expect 0 cache explain "${layer[@]}"
    has out 'measurement .*stages=3'
    expect 0 tune "${layer[@]}" "${bands[@]}" --search pruned --format csv
    equal "$(column result) $(column candidates) $(column resumed)" "kept $tried $tried"
    expect 0 tune "${layer[@]}" "${bands[@]}" --format csv
    [[ $(column candidates) == 4[01] ]] || fail "a full search left candidates out"
}

# So many problems make the worker compile its own kernels in the background.
test_a_long_run_tunes_every_problem() {
    export BSM_EMULATOR_SKIP_REPLAYS=1
    local ladder=(--dtype fp8-block) m
    for m in {1..50}; do ladder+=(--shape "${m}x128x256"); done
    expect 0 tune "${ladder[@]}" "${one[@]}" --search pruned --format csv
    equal "$(column result | grep -c '^new$')" 50
}

test_a_budget_ends_the_run_and_a_rerun_goes_on() {
    export BSM_EMULATOR_SKIP_REPLAYS=1
    local ladder=(--dtype fp8-block) m
    for m in {1..999}; do ladder+=(--shape "${m}x128x256"); done
    expect 0 tune "${layer[@]}" "${one[@]}"
    SECONDS=0
    expect 1 tune "${ladder[@]}" "${bands[@]}" --budget 0.01m --format csv
    ((SECONDS < 30)) || fail "it took $SECONDS s"
    has err 'budget cut [0-9]+ searches short, and left [1-9][0-9]* problems out'
    expect 0 tune "${layer[@]}" "${bands[@]}" --budget 1h --format csv
    equal "$(column candidates)" 40
    lacks err '--budget'
    refused "--budget.*5m.*'5 days'" tune "${layer[@]}" --budget '5 days'
}

test_a_missing_gpu_is_named() {
    local command
    for command in space tune; do
        expect 1 "$command" "${layer[@]}" --device 1
        has err 'there is no GPU 1'
    done
    export BSM_EMULATOR_NO_DEVICE=1
    expect 1 tune "${layer[@]}"
    has err '--arch sm_90a'
}

test_doctor_finds_the_gpu() {
    expect 0 doctor --require-gpu
    has out '^gpu 0 +ok +blocksmith emulator'
}

test_a_quantizer_is_tuned_and_cached_like_a_gemm() {
    local quantizer=(--op quantize --dtype nvfp4 --d-scales 128x4 --d-layout shuffled --shape 32x0x96 --cache q.db)
    expect 0 tune "${quantizer[@]}" --config "sm90_quantize tile=32x128" --format csv
    equal "$(column result) $(column candidates)" "new 1"
    expect 0 cache explain "${quantizer[@]}" --format csv
    has out ',choice,exact,32,.*sm90_quantize tile=32x128'
    expect 0 emit "${quantizer[@]:0:10}"
    has out 'D_SCALE_LAYOUT = TILED_128X4'
    expect 0 report --cache q.db -o report.html
    has report.html 'quantize nvfp4'
    expect 2 tune "${quantizer[@]}" --rounding even
    has err 'torchao, torchao_cuda'
}

test_a_layer_is_tuned_as_its_parts() {
    echo 'return { level(0)[1] }' >best.lua
    expect 0 tune --op moe --dtype fp8-block --groups 4 --experts 8 --top-k 2 --shape 3x128x128 \
        --problem "route bf16 3x0x8 top_k=2" --space best.lua --cache c.db --format csv
    # Half of the six choices are expected on this rank.
    equal "$(tail -n +2 out | cut -d' ' -f1,3 | xargs)" \
        "quantize 3x0x128 grouped_offsets 3x256x128 grouped_offsets 3x128x128 combine 3x0x128 route 3x0x8"
    expect 0 cache cover --op moe --dtype fp8-block --groups 4 --experts 8 --top-k 2 --shape 3x128x128 \
        --measured --cache c.db
}

run_cases
