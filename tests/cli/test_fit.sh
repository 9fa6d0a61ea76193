#!/usr/bin/env bash
# Usage: test_fit.sh FIT CLI
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"
blocksmith=$(realpath "$2") measurements=$(realpath "$(dirname "$0")/../../bench/fit/measurements.txt")
constants=$(realpath "$(dirname "$0")/../../generator/sm90/fit.inc")

# Usage: figure MODEL SHAPES COLUMN-FROM-THE-END
figure() { awk -v row="^$1 +$2" -v back="$3" '$0 ~ row { print $(NF - back) + 0 }' out; }
is_less() { awk -v a="$1" -v b="$2" 'BEGIN { exit !(a < b) }' || fail "$1 is not less than $2"; }

# The times are the model's own estimates plus 2 us, as if a launch took that much longer.
test_a_refit_finds_a_planted_cost_and_predicts_shapes_that_it_did_not_see() {
    local n problem
    for n in 1024 2048 3072 4096 5120 6144 7168 8192 9216 10240; do
        for problem in "mm bf16 16x${n}x2048" "mm bf16 1024x${n}x2048"; do
            echo "$problem"
            "$blocksmith" space --problem "$problem" --arch sm_90a --level 0 --format csv |
                awk -F, 'NR > 1 { printf "\t%s %s\n", $3 + 2, $NF }'
        done
    done >planted.txt
    expect 0 planted.txt fit.inc
    is_less 8 "$(figure present 'held out' 1)"
    is_less "$(figure refitted 'held out' 1)" 2
    grep -qxF "$(grep '^FIT(fold,' "$constants")" fit.inc || fail "fold changed, though no measurement touches it"
}

test_the_committed_measurements_can_be_fitted() {
    expect 0 "$measurements"
    is_less "$(figure refitted 'held out' 0)" 5
}

test_a_faulty_file_is_named() {
    printf '\t3 sm90_swap tile=8x64\n' >orphan.txt
    expect 1 orphan.txt
    has err 'needs a problem above it'
    expect 2
}

run_cases
