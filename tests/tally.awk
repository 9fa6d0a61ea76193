# Counts the test cases in the files that `record` left, and fails unless some passed and none failed.
# With -v without_gpu=1, each kernel case also counts once as skipped, for its run on a real card.

function count(outcome) {
    total[outcome]++
    cases++
    failures += outcome == "failed"
    running = 0
}

# A crash, a leak or a timeout fails a program even if it reported no failed case.
function finish_program() {
    if (status == 77) count("skipped")
    else if (status != 0 && !failures) count("failed")
    else if (!cases) count("passed")
    if (without_gpu && program ~ /tests\/kernels\/test_/) on_gpu += cases
}

/^record: program / {
    if (program) finish_program()
    program = $0
    status = -1
    cases = failures = running = 0
}
/^record: status / { status = $3 }

# cmocka, which names failed and skipped cases again in its summary
/^\[ RUN +\]/ { running = 1 }
running && /\[ +OK \]/ { count("passed") }
running && /\[ +FAILED +\]/ { count("failed") }
running && /\[ +SKIPPED \]/ { count("skipped") }

# TAP
/^ok( |$)/ { count(toupper($0) ~ /# SKIP/ ? "skipped" : "passed") }
/^not ok( |$)/ { count("failed") }

END {
    if (program) finish_program()
    if (on_gpu) printf "Skipped %d cases that need a GPU; ./run test --gpu runs them.\n", on_gpu
    printf "%d passed, %d failed, %d skipped\n", total["passed"], total["failed"], total["skipped"] + on_gpu
    exit total["failed"] || !total["passed"]
}
