// How a sweep is shared out among processes.
#include "../expect.h"

#include "shard.h"

#include <unistd.h>

// Takes NAME=VALUE words, which become the whole environment for a moment.
static bsm_status shard_under(const char *variables, bsm_shard *shard) {
    bsm_line storage;
    char *words[BSM_WORDS_MAX + 1] = {0}, **real = environ;
    int count;
    expect_ok(bsm_split_words("environment", variables, &storage, words, &count));
    environ = words;
    const bsm_status status = bsm_shard_of_environment(shard);
    environ = real;
    return status;
}

#define ARRAY(id, min, max, count)                                                                                     \
    "SLURM_ARRAY_TASK_ID=" #id " SLURM_ARRAY_TASK_MIN=" #min " SLURM_ARRAY_TASK_MAX=" #max                             \
    " SLURM_ARRAY_TASK_COUNT=" #count

TEST(launchers_name_the_shard) {
    static const struct {
        const char *variables;
        bsm_shard shard;
    } cases[] = {
        {"", {0, 1}},
        {"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", {1, 2}},
        {"PMI_RANK=2 PMI_SIZE=3", {2, 3}},
        {"SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8", {5, 8}},
        {"SLURM_PROCID=0 SLURM_NTASKS=8", {0, 1}}, // a batch script, which runs once
        {ARRAY(0, 0, 3, 4), {0, 4}},
        {ARRAY(4, 1, 4, 4), {3, 4}},
        {ARRAY(20, 10, 30, 3) " SLURM_ARRAY_TASK_STEP=10", {1, 3}},
        {ARRAY(2, 0, 2, 3) " PMI_RANK=1 PMI_SIZE=2", {5, 6}},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        bsm_shard shard;
        expect_ok(shard_under(cases[i].variables, &shard));
        assert_memory_equal(&shard, &cases[i].shard, sizeof shard);
    }
}

TEST(a_doubtful_shard_is_refused) {
    bsm_shard shard;
    expect_error(shard_under(ARRAY(3, 1, 7, 3), &shard), BSM_ERROR_ARGUMENT, "not evenly spaced; pass --shard");
    expect_error(shard_under("SLURM_ARRAY_TASK_ID=3", &shard), BSM_ERROR_ARGUMENT, "SLURM_ARRAY_TASK_COUNT");
    expect_error(shard_under("PMI_RANK=2 PMI_SIZE=2", &shard), BSM_ERROR_ARGUMENT, "PMI_RANK '2' is out of range");
    expect_error(bsm_shard_parse("4/4", &shard), BSM_ERROR_ARGUMENT, "from 0 to 3");
    expect_error(bsm_shard_parse("0/0", &shard), BSM_ERROR_ARGUMENT, "number of shards");
    expect_error(bsm_shard_parse("2", &shard), BSM_ERROR_ARGUMENT, "I/N");
}

// Eight layers at four M. Dealt in turn among four shards, one would get every large M.
static bsm_problem_list ladders(bool backwards) {
    bsm_problem_list list = {0};
    for (int i = 0; i < 32; i++) {
        const int place = backwards ? 31 - i : i;
        const bsm_problem problem = problem_of("mm bf16 %dx%dx1024", 1 << 4 * (place % 4), 1024 * (1 + place / 4));
        expect_ok(bsm_problem_list_add(&list, &problem));
    }
    return list;
}

TEST(shares_are_disjoint_complete_and_even) {
    bsm_problem_list lists[] = {ladders(false), ladders(true)};
    static const int counts[] = {1, 3, 4, 40};
    for (int c = 0; c < BSM_COUNT(counts); c++) {
        bsm_problem_list together = {0};
        int total = 0;
        for (int index = 0; index < counts[c]; index++) {
            bsm_problem_list share = {0};
            expect_ok(bsm_shard_problems((bsm_shard){index, counts[c]}, &lists[index % 2], &share));
            int large = 0;
            for (int i = 0; i < share.count; i++) {
                expect_ok(bsm_problem_list_add(&together, &share.problems[i]));
                large += share.problems[i].m == 4096;
            }
            assert_in_range(large, 8 / counts[c], bsm_ceil_div(8, counts[c]));
            total += share.count;
            bsm_problem_list_free(&share);
        }
        assert_true(total == 32 && together.count == 32);
        bsm_problem_list_free(&together);
    }
    bsm_problem_list_free(&lists[0]);
    bsm_problem_list_free(&lists[1]);
}

TEST(a_shards_file_lies_beside_the_cache) {
    char paths[][2][32] = {
        {"tuned.db", "tuned.shard-1-of-4.db"}, {"v1.2/tuned", "v1.2/tuned.shard-1-of-4"}, {".db", ".db.shard-1-of-4"}};
    for (int i = 0; i < BSM_COUNT(paths); i++) {
        expect_ok(bsm_shard_path((bsm_shard){1, 4}, paths[i][0], sizeof paths[i][0]));
        assert_string_equal(paths[i][0], paths[i][1]);
    }
    expect_error(bsm_shard_path((bsm_shard){1, 4}, paths[0][0], sizeof paths[0][0]), BSM_ERROR_ARGUMENT, "too long");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launchers_name_the_shard),
        cmocka_unit_test(a_doubtful_shard_is_refused),
        cmocka_unit_test(shares_are_disjoint_complete_and_even),
        cmocka_unit_test(a_shards_file_lies_beside_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
