#!/usr/bin/env bash
# From shards to one file that is checked, shipped and kept up, on the stand-in driver.
set -uo pipefail
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

export BSM_EMULATOR_SKIP_REPLAYS=1
layer=(--dtype fp8-block --shape 8x128x256)
sweep=("${layer[@]}" --shape 2x128x256 --shape 8x64x256)
one=(--config "sm90_swap tile=8x64 stages=2")
other=(--config "sm90_swap tile=8x64 stages=3")
offline=(--arch sm_90a "${one[@]}")

# Usage: edit_cache FROM.db INTO.db AWK-PROGRAM
# In the program, $5 is the card, $6 the config, $7 the time and $10 the cubin's key.
edit_cache() {
    "$cli" cache export --cache "$1" | awk -F '\t' -v OFS='\t' "/^(winner|measurement)/ { $3 } 1" >edited.txt
    expect 0 cache import edited.txt --cache "$2"
}

test_two_ranks_merge_to_the_coverage_of_one() {
    expect 0 tune "${sweep[@]}" "${offline[@]}" --cache whole.db
    OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 expect 0 tune "${sweep[@]}" "${offline[@]}" --cache tuned.db
    PMI_RANK=0 PMI_SIZE=9 expect 0 tune "${sweep[@]}" "${offline[@]}" --cache tuned.db --shard 1/2
    equal "$(echo tuned*)" "tuned.shard-0-of-2.db tuned.shard-1-of-2.db"

    expect 0 cache merge tuned.shard-0-of-2.db --cache tuned.db
    expect 0 cache diff whole.db tuned.db --format csv
    equal "$(column change | xargs)" "removed removed"
    expect 1 cache cover "${sweep[@]}" --cache tuned.db

    expect 0 cache merge tuned*.db --cache tuned.db
    BLOCKSMITH_NVRTC=absent.so expect 0 cache cover "${sweep[@]}" --cache tuned.db
    expect 0 cache diff whole.db tuned.db
    lacks out .
}

test_gpus_share_the_problems_and_one_file() {
    export BSM_EMULATOR_DEVICES=2
    expect 0 tune "${sweep[@]}" "${one[@]}" --devices all --format csv
    equal "$(column problem | sort -u | wc -l) $(column problem | wc -l)" "3 3"
    equal "$(column gpu | grep -cx '[01]')" 3
    expect 0 cache cover "${sweep[@]}" --measured --max-ratio 1
    expect 1 tune "${layer[@]}" --devices 0,2
    has err 'there is no GPU 2'
    refused 'names GPU 1 twice' tune "${layer[@]}" --devices 1,1
}

test_cover_says_what_is_lacking() {
    expect 0 tune "${layer[@]}" --shape 32x128x256 "${offline[@]}"
    expect 0 cache cover "${layer[@]}" --shape 1x128x256 --m-range 4..100 --format csv
    equal "$(column status) $(column winners) $(column worst_m) $(column worst_ratio)" "covered 2 100 3.12"
    expect 1 cache cover "${layer[@]}" --m-range 4..100 --max-ratio 3
    has out 'too far'
    expect 1 cache cover "${sweep[@]}" --measured --format csv
    equal "$(column status | xargs)" "not measured not measured missing"
    refused "FIRST..LAST.*'9..1'" cache cover "${layer[@]}" --m-range 9..1

    expect 0 cache export -o tuned.txt
    BLOCKSMITH_NVRTC=absent.so expect 1 cache import - --cache copy.db <tuned.txt
    has err 'the results are in'
    expect 1 cache cover "${layer[@]}" --cache copy.db
    has out 'not built'
    expect 0 cache build --cache copy.db
    expect 0 cache cover "${layer[@]}" --cache copy.db
    expect 0 cache export --cache copy.db
    cmp out tuned.txt || fail "the copy exports another text"
}

test_cover_takes_time_in_step_with_the_problems() {
    local count TIMEFORMAT=%U
    for count in 50 400; do
        { echo m,n,k && seq -f '%g,128,256' "$count"; } >shapes.csv
        expect 0 tune --dtype fp8-block --shapes shapes.csv "${offline[@]}"
        { time expect 0 cache cover --dtype fp8-block --shapes shapes.csv; } 2>"$count.seconds"
    done
    awk -v few="$(<50.seconds)" -v many="$(<400.seconds)" 'BEGIN { exit many > 16 * few + 0.3 }' ||
        fail "50 problems took $(<50.seconds) s, and 400 took $(<400.seconds) s"
}

test_an_output_keeps_the_mode_of_its_file_and_an_interrupt_leaves_no_draft() {
    expect 0 tune --dtype fp8-block --shapes <(echo m,n,k && seq -f '%g,128,256' 20) "${offline[@]}"
    install -m 640 /dev/null tuned.txt
    expect 0 cache export -o tuned.txt
    equal "$(stat -c %a tuned.txt)" 640
    cp tuned.txt before.txt
    (ulimit -f 1 && "$cli" cache export -o tuned.txt) && fail "SIGXFSZ did not end the export"
    cmp tuned.txt before.txt || fail "the interrupted export changed the file"
    equal "$(find . -name '*.part')" ""
}

# shellcheck disable=SC2016 # awk's fields
test_after_an_upgrade_the_best_few_are_retimed() {
    expect 0 tune "${layer[@]}" --shape 2x128x256 "${one[@]}" "${other[@]}" --cache old.db
    expect 0 cache retune --cache old.db
    has err 'no measured winner is out of date'

    edit_cache old.db tuned.db '$10 = "old"; $7 *= $3 == 8 ? 0.1 : 10'
    cp tuned.db before.db
    expect 0 cache prune --cache tuned.db
    has out '^measurements +4 +4$'
    expect 0 cache retune --cache tuned.db --format csv
    equal "$(column verdict | xargs)" "faster slower"
    has err '1 of 2 winners got slower'
    expect 0 cache diff before.db tuned.db --format csv
    equal "$(column change | xargs)" "faster slower"
    expect 0 cache explain "${layer[@]}" --cache tuned.db --format csv
    equal "$(column state | sort -u)" current

    expect 0 cache prune --winners-only --cache tuned.db
    has out '^measurements +[4-6] +0$'
    expect 0 cache cover "${layer[@]}" --measured --cache tuned.db

    edit_cache old.db elsewhere.db '$10 = "old"; $5 = "H200"'
    expect 0 cache retune --cache elsewhere.db
    has err '2 of 2 winners are from another kind of card'
}

# shellcheck disable=SC2016 # awk's fields
test_the_report_shows_times_and_keeps_text_as_text() {
    expect 0 tune "${layer[@]}" --shape 2x128x256 "${one[@]}" "${other[@]}" --cache old.db
    expect 0 tune --dtype fp8-block --shape 8x64x256 "${offline[@]}" --cache old.db
    edit_cache old.db '<b>.db' 'if ($5) { $5 = "<script>&\047"; $7 = $1 == "winner" ? 10 : 12; $8 = 0.5 }'
    expect 0 report --cache '<b>.db' -o report.html
    has report.html '<td>8<td>10.00<td>5.0%<td>\+20.0%<td>0.1<td>4<td>2<td>serving<td>sm90_swap'
    has report.html '<td>8<td colspan[^>]*>never timed'
    equal "$(grep -c '<svg' report.html) $(grep -c '<circle' report.html)" "2 4"
    has report.html '&#60;script&#62;&#38;&#39;'
    lacks report.html '<script|<b>|src=|href=|nan|inf\b'
}

# shellcheck disable=SC2016 # awk's fields
test_the_report_shows_where_a_step_goes() {
    echo '{"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 192}' >config.json
    BSM_EMULATOR_EARLY_READS=1 expect 0 tune --model config.json --tokens 8 "${one[@]}" --cache old.db
    edit_cache old.db tuned.db 'if ($5) $7 = 100'
    expect 0 report --model config.json --tokens 8,16 --cache tuned.db
    has out '<th>tokens<th>8$' # nothing was timed for 16
    has out '<th>step \(ms\)<th>0.900$'
    has out '<th>o_proj <small>× 2</small><td[^>]*>22.2%$'
    has out '<th>lm_head <small>× 1</small><td[^>]*>11.1%$'
    expect 0 report --model config.json --tp 2 --cache tuned.db
    has out 'At no batch size'
    refused 'unknown flag.*--shape' report "${layer[@]}" --cache tuned.db
    refused 'dtype applies only to --model' report --dtype bf16 --cache tuned.db
    expect 0 report --help
    has out '^ +--model '
    lacks out '--(shape|sweep|problem)'
    refused 'apply only to --model' report --tp 2 --cache tuned.db
}

test_a_slip_neither_makes_nor_harms_a_cache() {
    echo "my notes" >notes.txt
    expect 1 cache merge notes.txt
    expect 1 cache import notes.txt
    has err "'notes.txt' cannot be imported: line 1"
    expect 1 cache prune
    expect 1 report -o report.html
    refused 'no file is given' cache merge
    refused 'two files' cache diff notes.txt
    equal "$(echo *)" "err notes.txt out"

    expect 0 tune "${layer[@]}" "${offline[@]}"
    refused 'not overwritten' cache export -o default.db
    expect 0 cache cover "${layer[@]}"
    expect 0 cache merge default.db
    has err 'the cache is .*/default.db'
}

# A limit on the size of files stands in for a full disk. By default it kills, in mid-commit.
test_a_full_disk_or_a_kill_loses_nothing_committed() {
    expect 0 tune "${layer[@]}" "${one[@]}"
    expect 0 cache export -o before.txt
    local band many=()
    for band in {1..40}; do many+=(--config "sm90_swap tile=8x64 stages=2 band=$band"); done
    local limited=(prlimit --core=0 --fsize="$(stat -c %s default.db)" "$cli" tune --dtype fp8-block --shape 2x128x256)

    (trap '' XFSZ && "${limited[@]}" "${many[@]}" >out 2>err)
    equal $? 1
    has err "default.db' cannot be read or written: File too large"
    "${limited[@]}" "${many[@]}" >out 2>err
    equal "$(kill -l $?) $(echo default.db*)" "XFSZ default.db default.db-journal"

    expect 0 cache export
    equal "$(grep -cxFf before.txt out)" "$(wc -l <before.txt)"
    has out $'^measurement\t[^\t]*\t2\t'
    expect 0 cache cover "${layer[@]}" --measured
}

run_cases
