#!/usr/bin/env bash
# Usage: script.sh CLI
# A script for release 0.1, which reads the columns that it needs by name. It writes into the working folder.
set -euo pipefail
here=$(dirname "$0") blocksmith=$1
layer=(--op scaled_mm --dtype fp8-block --shape 8x128x256)

cell() { awk -F, -v name="$1" 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) at = i } NR == 2 { print $at }'; }

"$blocksmith" doctor --require-gpu
"$blocksmith" shapes --sweep "$here/problems.lua" --format csv >shapes.csv
"$blocksmith" space --shapes shapes.csv --space "$here/space.lua" --arch sm_90a --format json | grep -c '"estimate_us"'
"$blocksmith" emit "${layer[@]}" --config "sm90_cooperative tile=128x160" | grep -c __global__
config=(--config "sm90_swap tile=8x64 stages=4")
"$blocksmith" check "${layer[@]}" "${config[@]}" --jobs 1 --deadline 60
[[ $("$blocksmith" tune "${layer[@]}" "${config[@]}" --budget 5m --shard 0/1 --cache a.db --format csv | cell result) == new ]]
"$blocksmith" cache export --cache a.db -o a.txt
"$blocksmith" cache import a.txt --cache b.db
"$blocksmith" cache merge b.db --cache c.db
"$blocksmith" cache prune --winners-only --cache c.db
[[ -z $("$blocksmith" cache diff a.db c.db) ]]
[[ $("$blocksmith" cache cover "${layer[@]}" --m-range 4..8 --measured --cache c.db --format csv | cell status) == covered ]]
[[ $("$blocksmith" cache explain "${layer[@]}" --cache c.db --format csv | cell step) == exact ]]
[[ $("$blocksmith" cache ls --cache c.db --format csv | cell state) == current ]]
"$blocksmith" cache retune --all --cache c.db
"$blocksmith" cache build --cache c.db
"$blocksmith" report --cache c.db -o report.html
