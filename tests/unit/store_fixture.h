// What the tests of the store share. Each case runs in an empty folder of its own.
#ifndef BSM_STORE_FIXTURE_H
#define BSM_STORE_FIXTURE_H

#include "upkeep.h"

#include <ftw.h>
#include <glob.h>
#include <setjmp.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define CACHE "cache.db"
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch_folder, remove_scratch_folder)

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if (!(call)) fail_msg("%s: %s", #call, bsm_store_error());                                                     \
    } while (0)

#define assert_refused(call, cause)                                                                                    \
    do {                                                                                                               \
        assert_false(call);                                                                                            \
        if (!strstr(bsm_store_error(), cause)) fail_msg("\"%s\" does not say \"%s\"", bsm_store_error(), cause);       \
    } while (0)

static const bsm_result_filter everything = {.m = -1};

static inline int enter_scratch_folder(void **state) {
    char folder[] = "/tmp/blocksmith-store-XXXXXX";
    if (!mkdtemp(folder)) return -1;
    *state = strdup(folder);
    return chdir(folder);
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int remove_scratch_folder(void **state) {
    const bool failed = chdir("/") || chmod(*state, 0700) || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failed ? -1 : 0;
}

static inline bsm_store *open_store(const char *path, bool writable) {
    bsm_store *store = NULL;
    assert_ok(bsm_store_open(path, writable, &store));
    return store;
}

static inline bsm_result measured(int64_t m, const char *config, double time_us) {
    return (bsm_result){.problem = "gemm",
                        .m = m,
                        .arch = "sm_90a",
                        .card = "H100",
                        .config = config,
                        .cubin_key = "key",
                        .time_us = time_us,
                        .spread_us = 0.25,
                        .rounds = 7};
}

static inline void put(bsm_store *store, bsm_result_table table, bsm_result result) {
    assert_ok(bsm_store_put(store, table, &result));
}

static inline void count_result(void *count, const bsm_result *result) {
    (void)result;
    ++*(int *)count;
}

// Gives -1 for an error, so that a child process can use it too.
static inline int count_results(bsm_store *store, bsm_result_table table, bsm_result_filter filter) {
    int count = 0;
    return bsm_store_visit(store, table, filter, count_result, &count) ? count : -1;
}

// Changes the file behind the store's back.
static inline void tamper(const char *sql) {
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open(CACHE, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static inline size_t count_files(void) {
    glob_t found = {0};
    glob("*", 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

// Runs `work` in `count` processes that start together, and returns how many of them succeeded.
static inline int race(int count, bool (*work)(int rank)) {
    int gate[2];
    assert_int_equal(pipe(gate), 0);
    for (int rank = 0; rank < count; rank++) {
        if (fork() != 0) continue;
        char ignored;
        close(gate[1]);
        const bool succeeded = read(gate[0], &ignored, 1) == 0 && work(rank);
        if (!succeeded) fprintf(stderr, "rank %d: %s\n", rank, bsm_store_error());
        _exit(succeeded ? 0 : 1);
    }
    close(gate[0]);
    close(gate[1]);

    int succeeded = 0;
    for (int status; wait(&status) > 0;) succeeded += status == 0;
    return succeeded;
}

// Root ignores file modes.
static inline bool give_up_root(void) {
    enum { NOBODY = 65534 };
    return geteuid() != 0 || setuid(NOBODY) == 0;
}

static inline void write_file(const char *path, const char *text, size_t length) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(text, 1, length, file), length);
    fclose(file);
}

// The caller frees the text.
static inline char *export_of(bsm_store *store) {
    char *text = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&text, &length);
    assert_ok(bsm_store_export(store, memory));
    fclose(memory);
    return text;
}

// Stands in for the generator: every source has the key "key", but the config "gone" is unusable.
static inline bool plain_key_today(const bsm_result *result, bsm_cubin_key *key) {
    *key = (bsm_cubin_key){"key"};
    return strcmp(result->config, "gone") != 0;
}

static inline bool import_into(bsm_store *store, const char *text, size_t length) {
    FILE *memory = fmemopen((void *)text, length, "r");
    const bool imported =
        bsm_merge_begin(store, plain_key_today) && bsm_merge_text(store, memory, "a.txt") && bsm_merge_commit(store);
    fclose(memory);
    return imported;
}

#endif
