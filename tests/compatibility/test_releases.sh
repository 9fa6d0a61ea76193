#!/usr/bin/env bash
# Usage: test_releases.sh CLI PROGRAM
# What was written by release 0.1, or for it, must work unchanged. PROGRAM is its program.c, built against its headers.
# Never edit a release's folder. Its cache was tuned on the emulator, so its times mean nothing.
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/../cli/cases.sh"
release=$(realpath "$(dirname "$0")/0.1") program=$(realpath "$2")

test_its_cache_opens_whole_and_is_left_as_it_was() {
    cp "$release/cache.db" old.db
    expect 0 cache export --cache old.db
    cmp out "$release/cache.txt" || fail "the rows are not those that the release exported"
    expect 0 cache ls --cache old.db --format csv
    equal "$(column state | grep -cxE 'current|stale')" "$(grep -c ^winner "$release/cache.txt")"
    cmp old.db "$release/cache.db" || fail "reading changed the file"
}

test_its_cache_loses_no_row_in_the_migration() {
    cp "$release/cache.db" old.db
    expect 0 tune --dtype fp8-block --shape 4x128x256 --config "sm90_swap tile=8x64 stages=4" --cache old.db
    expect 0 cache export --cache old.db
    equal "$(grep -vE '^(#|blocksmith)' "$release/cache.txt" | grep -vxFf <(cut -f 1-11 out; cut -f 1-10 out))" ""
}

test_its_c_program_launches_its_winners() { "$program" "$release/cache.db"; }

test_its_shell_and_lua_scripts_run() { "$release/script.sh" "$cli"; }

run_cases
