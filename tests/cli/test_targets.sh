#!/usr/bin/env bash
# Architectures, their names, and the NVRTCs that can serve them. It runs on the stand-in driver and NVRTC.
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

fp4=(--dtype nvfp4 --shape 4096x4096x4096)

test_an_architecture_may_be_named_by_its_capability_or_a_card() {
    local name arch
    while IFS='|' read -r name arch; do
        rm -f named.db
        expect 0 tune --dtype bf16 --shape 8x16x64 --config 'portable tile=8x16' --arch "$name" --cache named.db
        expect 0 cache ls --cache named.db --format csv
        equal "$(column arch)" "$arch"
    done <<'NAMES'
sm_90|sm_90a
SM90a|sm_90a
9.0|sm_90a
h100|sm_90a
H200|sm_90a
a100|sm_80
RTX 4090|sm_89
sm_100|sm_100a
b300|sm_103a
sm_110|sm_110a
DGX-Spark|sm_121a
NAMES
    for name in sm_75 sm_80a sm_9 sm_1000 sm h10; do
        refused "arch.*sm_90a \(h100\).*sm_121a" space "${fp4[@]}" --arch "$name"
    done
}

test_each_blackwell_gets_the_family_of_its_tensor_cores_and_stores_portable_unmeasured() {
    local arch own other
    printf 'blocksmith cache export 1\nend\n' | expect 0 cache import - --cache none.db
    while read -r arch own other; do
        expect 0 space "${fp4[@]}" --arch "$arch" --level 0
        has out "$own"
        has out portable
        lacks out "$other"
        expect 0 cache explain "${fp4[@]}" --arch "$arch" --cache none.db
        has out 'cost model.* portable '
    done <<'FAMILIES'
sm_103 sm100_block_scaled sm120_block_scaled
sm_110 sm100_block_scaled sm120_block_scaled
sm_121 sm120_block_scaled sm100_block_scaled
FAMILIES
}

test_nvrtc_is_given_a_target_that_it_knows() {
    local nvrtc arch target
    while read -r nvrtc arch target; do
        rm -f trace targets.db
        BSM_EMULATOR_NVRTC=$nvrtc BSM_EMULATOR_TRACE=trace expect 0 tune --dtype bf16 --shape 8x16x64 \
            --config 'portable tile=8x16' --arch "$arch" --cache targets.db
        has trace "=$target\$"
    done <<'TARGETS'
1204 sm_90 sm_90a
1208 sm_100 sm_100a
1208 sm_103 sm_100
1208 sm_121 sm_120
1209 sm_103 sm_103a
1209 sm_121 sm_121a
1300 sm_110 sm_110a
TARGETS
}

test_an_nvrtc_without_the_target_names_the_one_to_install_and_condemns_no_kernel() {
    BSM_EMULATOR_NVRTC=1209 expect 1 tune "${fp4[@]}" --arch sm_110 --cache old.db
    cat out err >both
    has both 'NVRTC 12.9 cannot compile for sm_110a; install NVRTC 13.0'
    expect 0 cache export --cache old.db
    lacks out '^failure'
    BSM_EMULATOR_NVRTC=1206 expect 1 tune "${fp4[@]}" --arch b300 --cache old.db
    cat out err >both
    has both 'install NVRTC 12.8'
}

test_doctor_and_the_loader_state_the_oldest_nvrtc() {
    BSM_EMULATOR_NVRTC=1203 expect 1 doctor
    has out 'nvrtc +too old +NVRTC 12.3 .* is too old; install NVRTC 12.4 or later'
    BSM_EMULATOR_NVRTC=1200 expect 1 tune "${fp4[@]}" --arch h100 --cache old.db
    has err 'NVRTC 12.0 .* is too old; install NVRTC 12.4 or later'
    BSM_EMULATOR_NVRTC=1204 expect 0 doctor
    lacks out targets
}

test_doctor_says_where_nvrtc_does_not_suit_the_machine() {
    BSM_EMULATOR_ARCH=103 BSM_EMULATOR_NVRTC=1208 expect 0 doctor
    has out 'limited .*only the portable families, compiled for sm_100; those of sm_103a need NVRTC 12.9'
    BSM_EMULATOR_ARCH=110 BSM_EMULATOR_NVRTC=1208 expect 1 doctor
    has out 'failed .*install NVRTC 13.0'
    BSM_EMULATOR_DRIVER=12080 expect 0 doctor
    has out 'limited .*cannot load the cubins of NVRTC 13'
}

run_cases
