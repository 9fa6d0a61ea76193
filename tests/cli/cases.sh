# shellcheck shell=bash
# Runs every function named test_*, each in an empty folder of its own, and reports them as TAP.

cli=$(realpath "$1")
# shellcheck disable=SC2034 # for the scripts that source this
examples=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../docs/examples")

fail() {
    echo "$*"
    tail -n 20 out err
    exit 1
}

skip() {
    echo "$*" >skipped
    exit 0
}

# Usage: expect STATUS ARGUMENT...
# Leaves the CLI's output in the files `out` and `err`.
expect() {
    local status=0
    "$cli" "${@:2}" >out 2>err || status=$?
    ((status == $1)) || fail "blocksmith ${*:2}: exit status $status, not $1"
}

# Usage: has FILE REGEX
has() { grep -qE -- "$2" "$1" || fail "$1 lacks: $2"; }
lacks() { ! grep -qE -- "$2" "$1" || fail "$1 has: $2"; }
equal() { [[ $1 == "$2" ]] || fail "'$1' is not '$2'"; }

# Usage: refused REGEX ARGUMENT...
refused() {
    expect 2 "${@:2}"
    has err "$1"
    lacks out .
}

# Prints one column of the CSV in `out`. No cell before it may hold a comma.
column() { awk -F, -v name="$1" 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) at = i; next } { print $at }' out; }

run_cases() {
    local scratch cases number=0 failures=0 name
    scratch=$(mktemp -d)
    mapfile -t cases < <(compgen -A function test_)
    echo "1..${#cases[@]}"
    for name in "${cases[@]}"; do
        mkdir "$scratch/$name"
        if (cd "$scratch/$name" && export BLOCKSMITH_CACHE=$PWD/default.db && "$name") >"$scratch/log" 2>&1; then
            echo "ok $((++number)) ${name#test_}$(sed 's/^/ # SKIP /' "$scratch/$name/skipped" 2>/dev/null)"
        else
            echo "not ok $((++number)) ${name#test_}"
            sed 's/^/# /' "$scratch/log"
            failures=1
        fi
    done
    rm -rf "$scratch"
    return "$failures"
}
