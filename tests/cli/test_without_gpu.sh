#!/usr/bin/env bash
# The command line on a machine with NVRTC and no driver.
set -uo pipefail
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

# An empty file hides the real driver, if there is one.
no_driver=$(mktemp -d)
trap 'rm -rf "$no_driver"' EXIT
touch "$no_driver/libcuda.so.1"
export LD_LIBRARY_PATH=$no_driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

problem=(--dtype fp8-block --shape 16x512x1024)
offline=(--arch sm_90a "${problem[@]}")
small="sm90_swap tile=16x64"

test_help_and_version() {
    expect 0 --version
    has out '^blocksmith [0-9]+\.[0-9]+\.[0-9]+$'
    expect 0 --help
    local commands command words
    mapfile -t commands < <(sed -nE '/^Commands:/,/^$/s/^  ([a-z]+( [a-z]+)?)  .*/\1/p' out)
    equal "${commands[*]}" "tune shapes space emit check $(echo cache\ {ls,explain,cover,merge,diff,export,import,build,retune,prune}) report doctor"
    for command in "${commands[@]}"; do
        read -ra words <<<"$command"
        expect 0 "${words[@]}" --help
        has out "Usage: +blocksmith $command "
    done
    expect 0 space --help
    has out '--a-scales row\|column'
    has out '^Family sm90_swap'
    lacks out '^Family (portable|sm100)'
    expect 0 space --help --arch b200 --no-such-flag
    has out '^Family sm100_block_scaled'
    lacks out '^Family (sm90|sm120)'
    expect 0 help tune
    equal "$(grep -A2 -m1 ':$' out | cut -c1-13 | xargs)" "Common flags: --model con --tp N"
    equal "$(grep -c -- '^  --cache ' out)" 1
    expect 0 help cache ls
    has out 'Usage: +blocksmith cache ls '
    expect 0 help cache
    has out '^  cache merge'
    refused "unknown command 'nothing'" help nothing
}

test_wrong_usage_is_named() {
    refused 'Usage:'
    refused "unknown command 'tuna'" tuna
    refused "unknown command 'cache rm'" cache rm
    refused 'unknown flag --levle' tune --levle 0
    refused 'unknown flag --lev' tune --lev 0
    refused 'unknown flag -x' tune -x
    refused '--level needs a value' tune --level
    refused "unexpected argument '16x16x16'" tune 16x16x16
    refused '--level needs a value' tune --level --retune
    refused '--level is given twice' tune --level 0 --level=0
    refused 'no problem is given' tune --dtype fp8-block
    refused 'dtype is missing' tune --shape 1x128x128
    refused "dtype 'fp9'.*fp8-block" tune --dtype fp9
    refused "shape '16x512'" tune --dtype fp8-block --shape 16x512
    refused "level '22'" tune "${problem[@]}" --level 22
    refused "arch 'sm_91'.*sm_90a" tune "${problem[@]}" --arch sm_91
    refused "'stagse'" tune "${problem[@]}" --config "$small stagse=4"
    refused "format 'xml'" tune "${problem[@]}" --format xml
    refused "--deadline.*'soon'" tune "${problem[@]}" --deadline soon
    refused 'only one of' tune "${problem[@]}" --level 0 --config "$small"
    refused 'cannot read absent.lua' tune "${problem[@]}" --space absent.lua
    refused '--out does not apply' tune --problem "scaled_mm fp8-block 1x128x128" --out fp32
    refused '--device' tune "${offline[@]}" --device 0
    refused 'one problem' emit "${offline[@]}" --shape 1x128x128
    [[ ! -e default.db ]] || fail "wrong usage made a cache"
}

test_rows_that_need_padding_are_noted() {
    expect 0 shapes --dtype bf16 --shape 8x128x100 --shape 8x128x204 --constant-b=false
    has err '8x128x100 out=bf16: the rows of a must be padded .* add --unaligned-ab'
    equal "$(grep -c padded err)" 1
    expect 0 shapes --dtype bf16 --shape 8x100x100 --unaligned-ab --unaligned-d
    lacks err padded
}

test_every_source_gives_the_same_problem() {
    local expected="scaled_mm fp8-block 16x512x1024 out=fp32 a_scales=column constant_b=1"
    local fields=(--dtype fp8-block --out=fp32 --a-scales column --constant-b)
    printf 'Layer;K;N;M\r\nq;1024;512;16\r\n' >shapes.csv
    echo 'return { { m = 16, n = 512, k = 1024 } }' >sweep.lua
    expect 0 space --arch sm_90a --config "$small" --format csv "${fields[@]}" \
        --shape 16x512x1024 --shapes shapes.csv --sweep sweep.lua --problem "$expected"
    equal "$(column problem)" "$expected"
    has err 'shapes.csv: ignoring .*Layer'
}

test_space_ranks_estimates_and_falls_back_to_an_architecture() {
    expect 0 space "${problem[@]}" --level 0 --format csv
    has err 'no GPU.*--arch sm_90a'
    lacks out time_us
    column estimate_us | sort --check --numeric-sort --stable || fail "the estimates are out of order"
    local first
    first=$(column config | head -n 1)
    expect 0 emit "${problem[@]}"
    has out "^// Config: $first\$"
    has out blocksmith_gemm
    lacks out '#include'
    expect 1 space "${problem[@]}" --device 0
}

# nvcc is stricter than NVRTC about constants in device code.
test_nvcc_takes_what_emit_prints() {
    nvcc --list-gpu-arch 2>/dev/null | grep -q compute_120 || skip "no nvcc that knows every target"
    local arch text config
    while IFS='|' read -r arch text config; do
        expect 0 emit --arch "$arch" --problem "$text" ${config:+--config "$config"}
        nvcc -std=c++17 -arch="$arch" -cubin -x cu out -o kernel.cubin 2>err || fail "nvcc refuses $text on $arch"
    done <<'EOF'
sm_90a|scaled_mm fp8-block 512x512x1024
sm_90a|scaled_mm nvfp4 16x512x1024
sm_90a|scaled_mm mxfp8 512x512x1024|sm90_cooperative tile=128x128 expand=fp8
sm_90a|grouped_offsets bf16 512x512x1024 groups=4
sm_90a|quantize fp8-tensor 4096x0x4096
sm_90a|grouped_offsets bf16:int4-g128 64x512x1024 groups=8 b_layout=packed|streaming tile=8x64
sm_90a|scaled_mm bf16:mxfp4 64x512x1024 b_layout=packed|sm90_swap tile=64x128
sm_80|grouped_offsets bf16 512x512x1024 groups=4
sm_80|grouped_masked mxfp4 16x512x1024 groups=4 capacity=64
sm_100a|scaled_mm nvfp4 512x512x1024|sm100_block_scaled tile=128x128
sm_120a|scaled_mm mxfp8 512x512x1024|sm120_block_scaled tile=128x128
EOF
}

test_the_examples_run() {
    local space
    for space in near_best tile_widths; do
        expect 0 space --arch sm_90a --dtype fp8-block --shape 16x2112x7168 --shape 1024x2112x7168 \
            --space "$examples/$space.lua" --format csv
        equal "$(column problem | uniq | wc -l)" 2
        [[ $space != near_best ]] || has out pdl=off
    done
    expect 0 space --arch sm_90a --sweep "$examples/deepseek_sweep.lua" --config "$small" --format csv
    equal "$(column problem | wc -l)" 36
}

# Usage: moe_by_each_entry NAME VALUE COMMAND...
# Gives the command a moe with this one option more, as flags, a text, a shapes file and a sweep.
moe_by_each_entry() {
    printf 'm,n,k,%s,op,dtype,top_k\n512,64,64,%s,moe,bf16,2\n' "$1" "$2" >moe.csv
    echo "return { { $1 = '$2', op = 'moe', dtype = 'bf16', shape = '512x64x64', top_k = 2 } }" >moe.lua
    "${@:3}" shapes "--$1" "$2" --op moe --dtype bf16 --shape 512x64x64 --top-k 2
    "${@:3}" shapes --problem "moe bf16 512x64x64 top_k=2 $1=$2"
    "${@:3}" shapes --shapes moe.csv
    "${@:3}" shapes --sweep moe.lua
}

lists_an_even_load() {
    expect 0 "$@"
    has out histogram
    lacks out random
}

test_a_moe_takes_an_even_load() { moe_by_each_entry load even lists_an_even_load; }

test_the_experts_of_all_ranks_need_those_of_this_one() { moe_by_each_entry experts 8 refused 'so it needs groups'; }

test_a_router_needs_no_dtype() {
    expect 0 shapes --op route --input fp16 --top-k 2 --shape 16x0x8
    has out 'route +fp16'
    expect 0 shapes --op route --top-k 2 --shape 16x0x8
    has out 'route +bf16'
}

test_a_script_reports_refusals_and_errors() {
    echo "print('m is', problem.m) return product { family = 'sm90_swap', tile = { '16x64', '16x72' } }" >space.lua
    expect 0 space "${offline[@]}" --space space.lua
    has err $'^m is\t16$'
    has err 'dropped 1 refused config.*tile=16x72'
    lacks out 'm is'

    printf '\nreturn levle(0)\n' >broken.lua
    refused "broken.lua:2: unknown variable 'levle'" space "${offline[@]}" --shape 1x128x128 --space broken.lua
    equal "$(wc -l <err)" 1
    expect 1 space "${offline[@]}" --config "sm90_swap tile=16x72"
    has err 'tile=16x72" is refused: '
}

test_tune_with_arch_stores_an_unmeasured_choice() {
    expect 0 tune "${offline[@]}" --level 0 --format csv
    equal "$(column result)" unmeasured
    equal "$(column time_us)$(column tflops)$(column gb_per_s)" ""
    has err 'nothing was run or timed'
    local winner
    winner=$(column config)

    expect 0 cache ls --format json
    has out '"problem": "scaled_mm fp8-block 16x512x1024 out=bf16".*"card": "unmeasured", "time_us": null'
    has out "\"state\": \"current\".*\"config\": \"$winner\""
    BLOCKSMITH_NVRTC=absent.so expect 0 cache explain "${offline[@]}" --shape 16x128x128 --format csv
    has out "x1024 .*,choice,.*,$winner,\"never timed; its cubin is stored"
    has out 'x128 .*,choice,.*NVRTC must compile it'
}

# Editing the stored texts in place stands in for an upgrade of blocksmith.
test_old_winners_are_stale_or_unusable() {
    export LC_ALL=C
    expect 0 tune "${offline[@]}" --config "$small"
    local key
    key=$(grep -aoE '[0-9a-f]{32}' default.db | head -n 1)
    sed -i "s/${key:8:16}/0000000000000000/g" default.db
    expect 0 cache ls --format csv
    equal "$(column state)" stale
    expect 0 cache explain "${offline[@]}" --format csv
    has out ",choice,unmeasured,.*,stale,$small .*NVRTC must compile it"

    sed -i 's/sm90_swap/sm90_gone/g' default.db
    expect 0 cache ls --format csv
    equal "$(column state)" unusable
    expect 0 cache explain "${offline[@]}" --format csv
    equal "$(column step)" "cost model"
}

test_tune_goes_on_after_a_problem_fails() {
    echo "return problem.m == 1 and {} or { '$small' }" >space.lua
    expect 1 tune --shape 0x512x1024 --shape 1x512x1024 "${offline[@]}" --space space.lua --format csv
    has err '1x512x1024.*returned no configs'
    has err ' 0x512x1024 .*is empty'
    has err '1 of 3 problems failed'
    equal "$(column problem)" "scaled_mm fp8-block 16x512x1024 out=bf16"
}

test_check_with_arch_says_that_it_only_compiled() {
    expect 0 check "${offline[@]}" --config "$small" --format csv
    equal "$(column passed) $(column checked)" "1 compilation only"
    [[ ! -e default.db ]] || fail "check made a cache"
}

test_a_missing_driver_is_named_with_the_remedy() {
    expect 0 doctor
    has out '^driver +missing .*libcuda'
    has out '^compile +ok'
    has out '^cache +empty'
    expect 1 doctor --require-gpu
    local command
    for command in tune check; do
        expect 1 "$command" "${problem[@]}"
        has err 'libcuda'
        has err '--arch sm_90a'
    done
    [[ ! -e default.db ]] || fail "a tuner that could not start made a cache"
}

test_a_missing_compiler_is_named() {
    export BLOCKSMITH_NVRTC=$PWD/absent.so
    expect 1 tune "${offline[@]}"
    has err 'absent.so'
    [[ ! -e default.db ]] || fail "a tuner that could not compile made a cache"
    expect 1 doctor
    has out '^nvrtc +missing .*absent.so'
    expect 0 emit "${offline[@]}"
}

test_the_nvrtc_of_the_drivers_release_comes_first() {
    expect 0 doctor --format csv
    local nvrtc major
    nvrtc=$(sed -nE 's/^nvrtc,ok,"[0-9.]+, (.*)"$/\1/p' out)
    mkdir lib
    ln -s "$(dirname "$nvrtc")"/libnvrtc-builtins.so.* lib
    for major in 12 13; do ln -s "$nvrtc" "lib/libnvrtc.so.$major"; done
    for major in 12 13; do
        echo "int cuDriverGetVersion(int *version) { *version = ${major}040; return 0; }" |
            "${CC:-cc}" -shared -fPIC -x c - -o lib/libcuda.so.1
        BLOCKSMITH_NVRTC='' LD_LIBRARY_PATH=$PWD/lib expect 0 doctor
        has out "^nvrtc +ok .*$PWD/lib/libnvrtc.so.$major"
    done
}

# A wheel is NVRTC and its builtins in a folder of their own, with no headers and no programs.
test_nvrtc_alone_is_enough_and_missing_builtins_are_named() {
    expect 0 doctor --format csv
    local nvrtc builtins
    nvrtc=$(sed -nE 's/^nvrtc,ok,"[0-9.]+, (.*)"$/\1/p' out)
    builtins=$(dirname "$nvrtc")/libnvrtc-builtins.so.$(sed -nE 's/^nvrtc,ok,"([0-9.]+),.*/\1/p' out)
    mkdir wheel
    cp "$nvrtc" wheel/libnvrtc.so
    ln -s "$builtins" wheel
    export BLOCKSMITH_NVRTC=$PWD/wheel/libnvrtc.so
    PATH='' CUDA_HOME=/absent expect 0 tune "${offline[@]}" --config "$small"

    rm wheel/libnvrtc-builtins*
    touch "wheel/${builtins##*/}" # hides any on the system's path
    LD_LIBRARY_PATH=$PWD/wheel:$LD_LIBRARY_PATH expect 1 tune "${offline[@]}" --config "$small" --cache other.db
    has err "${builtins##*/}"
}

test_a_foreign_file_is_refused_and_left_alone() {
    echo "my notes" >notes.txt
    expect 1 tune "${offline[@]}" --cache notes.txt
    has err 'notes.txt'
    expect 1 cache ls --cache notes.txt
    has err 'notes.txt'
    expect 0 doctor --cache notes.txt
    has out '^cache +unusable .*notes.txt'
    equal "$(cat notes.txt)" "my notes"
}

test_reading_never_makes_a_cache() {
    expect 0 cache ls --format json
    equal "$(cat out)" "[]"
    expect 0 cache explain "${offline[@]}"
    expect 1 cache ls --cache absent.db
    has err 'absent.db'
    equal "$(echo *)" "err out"
}

test_a_full_disk_is_a_failure() {
    "$cli" emit "${offline[@]}" >/dev/full 2>err
    equal $? 1
    has err 'cannot write to standard output'
}

run_cases
