#include "shard.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bsm_status bsm_shard_parse(const char *text, bsm_shard *shard) {
    const char *slash = strchr(text, '/');
    if (!slash) return BSM_FAIL(BSM_ERROR_ARGUMENT, "shard '%.64s' is not of the form I/N, such as 0/4", text);
    const bsm_line first = bsm_line_of("%.*s", (int)(slash - text), text);
    int64_t index, count;
    BSM_TRY(bsm_parse_integers("the number of shards", slash + 1, 1, 1, BSM_SHARDS_MAX, &count));
    BSM_TRY(bsm_parse_integers("shard", first.text, 1, 0, count - 1, &index));
    *shard = (bsm_shard){(int)index, (int)count};
    return BSM_OK;
}

// ---- The environment

// An MPI launcher inside a Slurm job inherits Slurm's variables, so it comes first.
static const struct {
    const char *rank, *size, *local_rank;
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}, // not SLURM_NTASKS, which a lone batch script has too
};

// Leaves `value` as it is if the variable is not set.
static bsm_status read_variable(const char *name, int64_t min, int64_t max, int64_t *value) {
    const char *text = getenv(name);
    return text ? bsm_parse_integers(name, text, 1, min, max, value) : BSM_OK;
}

static bsm_status shard_of_rank(bsm_shard *shard) {
    int64_t rank = 0, size = 1;
    for (int i = 0; i < BSM_COUNT(launchers); i++) {
        if (!getenv(launchers[i].rank) || !getenv(launchers[i].size)) continue;
        BSM_TRY(read_variable(launchers[i].size, 1, BSM_SHARDS_MAX, &size));
        BSM_TRY(read_variable(launchers[i].rank, 0, size - 1, &rank));
        break;
    }
    *shard = (bsm_shard){(int)rank, (int)size};
    return BSM_OK;
}

static bsm_status shard_of_array(bsm_shard *shard) {
    *shard = (bsm_shard){0, 1};
    if (!getenv("SLURM_ARRAY_TASK_ID")) return BSM_OK;
    int64_t count = 0, first = 0, step = 1, task = 0;
    BSM_TRY(read_variable("SLURM_ARRAY_TASK_COUNT", 1, BSM_SHARDS_MAX, &count));
    BSM_TRY(read_variable("SLURM_ARRAY_TASK_MIN", 0, INT_MAX, &first));
    BSM_TRY(read_variable("SLURM_ARRAY_TASK_STEP", 1, INT_MAX, &step));
    if (count == 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "SLURM_ARRAY_TASK_ID is set without SLURM_ARRAY_TASK_COUNT");

    const int64_t even_last = first + (count - 1) * step;
    int64_t last = even_last;
    BSM_TRY(read_variable("SLURM_ARRAY_TASK_MAX", 0, INT_MAX, &last));
    BSM_TRY(read_variable("SLURM_ARRAY_TASK_ID", first, last, &task));
    if (last != even_last || (task - first) % step != 0)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the tasks of this Slurm array are not evenly spaced");
    *shard = (bsm_shard){(int)((task - first) / step), (int)count};
    return BSM_OK;
}

bsm_status bsm_shard_of_environment(bsm_shard *shard) {
    bsm_shard task, rank;
    if (shard_of_array(&task) != BSM_OK || shard_of_rank(&rank) != BSM_OK)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s; pass --shard I/N", bsm_last_error());
    if ((int64_t)task.count * rank.count > BSM_SHARDS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%d tasks of %d ranks are more than %d shards", task.count, rank.count,
                        BSM_SHARDS_MAX);
    *shard = (bsm_shard){task.index * rank.count + rank.index, task.count * rank.count};
    return BSM_OK;
}

int bsm_local_rank(void) {
    int64_t rank = -1;
    for (int i = 0; i < BSM_COUNT(launchers) && rank < 0; i++)
        if (read_variable(launchers[i].local_rank, 0, INT_MAX, &rank) != BSM_OK) return 0;
    return (int)BSM_MAX(rank, 0);
}

// ---- The share

// The text breaks ties, so that processes agree even if they were given the problems in different orders.
static int by_work(const void *left, const void *right, void *problems) {
    const bsm_problem *a = (bsm_problem *)problems + *(const int *)left,
                      *b = (bsm_problem *)problems + *(const int *)right;
    const double a_flops = bsm_problem_flops(a), b_flops = bsm_problem_flops(b);
    if (a_flops != b_flops) return a_flops > b_flops ? -1 : 1;
    return strcmp(bsm_problem_text(a).text, bsm_problem_text(b).text);
}

// Deals the largest first, there and back again, so that no shard gets the largest of every round.
static int owner_of(int turn, int shard_count) {
    const int place = turn % shard_count;
    return turn / shard_count % 2 ? shard_count - 1 - place : place;
}

bsm_status bsm_shard_problems(bsm_shard shard, const bsm_problem_list *all, bsm_problem_list *share) {
    int *order = calloc((size_t)all->count + 1, sizeof *order);
    bool *ours = calloc((size_t)all->count + 1, sizeof *ours);
    bsm_status status = order && ours ? BSM_OK : BSM_OUT_OF_MEMORY();
    if (status == BSM_OK) {
        for (int i = 0; i < all->count; i++) order[i] = i;
        qsort_r(order, (size_t)all->count, sizeof *order, by_work, all->problems);
        for (int turn = 0; turn < all->count; turn++) ours[order[turn]] = owner_of(turn, shard.count) == shard.index;
    }
    for (int i = 0; i < all->count && status == BSM_OK; i++)
        if (ours[i]) status = bsm_problem_list_add(share, &all->problems[i]);
    free(order);
    free(ours);
    return status;
}

bsm_status bsm_shard_path(bsm_shard shard, char *path, size_t size) {
    const char *name = basename(path), *dot = strrchr(name, '.');
    if (!*name) return BSM_FAIL(BSM_ERROR_ARGUMENT, "cache '%s' is a folder, not a file", path);
    const char *extension = dot && dot > name ? dot : strchr(name, '\0');
    char renamed[PATH_MAX];
    const int length = snprintf(renamed, sizeof renamed, "%.*s.shard-%d-of-%d%s", (int)(extension - path), path,
                                shard.index, shard.count, extension);
    if ((size_t)length >= BSM_MIN(size, sizeof renamed))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the cache's path is too long");
    memcpy(path, renamed, (size_t)length + 1);
    return BSM_OK;
}
