// The SQLite file that holds winners, measurements, failures and cubins. It knows problems and configs as text only.
// One thread uses a store at a time; any number of processes may share its file. If another file is renamed into its
// place, the store goes on with that one from its next transaction.
#ifndef BSM_STORE_H
#define BSM_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct bsm_store bsm_store;

// A call that returns false has put its reason, with the file's name, in bsm_store_error(), which is per thread.
const char *bsm_store_error(void);

// Read-only, the file must exist and nothing is created. Writable, a missing file and its folders are made.
// A file that is not our cache, or is of a newer format, is refused and left untouched.
bool bsm_store_open(const char *path, bool writable, bsm_store **store);
void bsm_store_close(bsm_store *store);

// An SQLite connection must not cross a fork, so a child calls this before it uses a store. A failure changes nothing.
bool bsm_store_reopen_if_inherited(bsm_store *store);

// $BLOCKSMITH_CACHE, else blocksmith/cache.db under $XDG_CACHE_HOME or ~/.cache.
bool bsm_store_default_path(char *path, size_t size);

// Each write commits by itself, unless it stands between these two. A write or commit that fails rolls the
// transaction back and ends it.
bool bsm_store_begin(bsm_store *store);
bool bsm_store_commit(bsm_store *store);

// Until the commit, every read sees the file as it was at one moment, and writers wait.
bool bsm_store_begin_reading(bsm_store *store);

// ---- Results

typedef enum { BSM_WINNERS, BSM_MEASUREMENTS, BSM_FAILURES } bsm_result_table;

// How a time was taken. Times of different methods are never ranked against each other.
typedef enum {
    BSM_BACK_TO_BACK, // each call follows the last, and may overlap it
    BSM_SERVING,      // each call follows a plain kernel, which overlaps nothing
    BSM_METHOD_COUNT,
} bsm_method;

extern const char *const bsm_method_names[BSM_METHOD_COUNT];

// What became of one config on one problem.
typedef struct {
    const char *problem; // with a literal M
    int64_t m;
    const char *arch;
    const char *card; // empty for an unmeasured winner, or a failure that needed no card
    const char *config;
    const char *cubin_key; // of the source at that time: the result is stale once the source has another key
    double time_us;        // the median. With spread_us and rounds, 0 for failures and unmeasured winners.
    double spread_us;      // the interquartile range
    int rounds;
    bsm_method method;
    const char *stage;     // failures: compile, load, check, fault, hang or crash
    const char *reason;    // failures
    const char *toolchain; // failures: the versions of NVRTC and the driver; empty if they were not recorded
    int repeats;           // failures: how often it came again in a fresh worker
    int64_t recorded;      // Unix time; set by the store
} bsm_result;

// What a failure says about its kernel.
typedef enum {
    BSM_BLAME_KERNEL,    // a wrong result, or a fault, hang or crash that repeated. Only this bars a winner.
    BSM_BLAME_TOOLCHAIN, // it did not compile or load, which another NVRTC or driver may manage
    BSM_BLAME_NOTHING,   // a fault, hang or crash that was seen once, and may have come from outside
} bsm_blame;

bsm_blame bsm_blame_for(const bsm_result *failure);

// Replaces the row for the same problem, m, arch and card and, outside the winners, config. A measurement also
// removes that config's failure, and a failure that blames the kernel its measurement. A winner or measurement that
// names a card needs a positive, finite time, and a winner that names none may have no time. NULL texts are stored as
// empty ones.
bool bsm_store_put(bsm_store *store, bsm_result_table table, const bsm_result *result);

// NULL, or an m of -1, matches everything.
typedef struct {
    const char *problem;
    int64_t m;
    const char *arch;
    const char *card;
} bsm_result_filter;

// The result's texts live until the visitor returns. It must not call the store, and writers wait for it.
typedef void bsm_result_visitor(void *context, const bsm_result *result);

// Visits in the order of problem, arch, card and m; measurements of one problem come by method, serving first,
// and then fastest first.
bool bsm_store_visit(bsm_store *store, bsm_result_table table, bsm_result_filter filter, bsm_result_visitor *visitor,
                     void *context);

// Visits the cards for which a problem has winners on an architecture, in order. It reads one row for each.
typedef void bsm_card_visitor(void *context, const char *card);
bool bsm_store_visit_cards(bsm_store *store, const char *problem, const char *arch, bsm_card_visitor *visitor,
                           void *context);

// Visits the winners of one problem, architecture and card in the order of M, from start.m on, for as long as the
// visitor returns true.
typedef enum { BSM_UPWARD, BSM_DOWNWARD } bsm_direction;
typedef bool bsm_winner_walker(void *context, const bsm_result *winner);
bool bsm_store_walk_winners(bsm_store *store, bsm_result_filter start, bsm_direction direction,
                            bsm_winner_walker *walker, void *context);

// Removes the winner that has this result's problem, m, arch and card, if there is one.
bool bsm_store_drop_winner(bsm_store *store, const bsm_result *result);

// ---- Cubins

typedef struct {
    char text[33];
} bsm_cubin_key;

// A 128-bit hash of what a compile depends on, the compiler aside: a cache must serve a machine that has none.
bsm_cubin_key bsm_cubin_key_of(const char *source, const char *options, const char *arch);

typedef struct {
    bsm_cubin_key key;
    char compiler[32]; // such as "nvrtc 13.0"
    void *image;       // from malloc
    size_t bytes;
} bsm_cubin;

bool bsm_store_put_cubin(bsm_store *store, const bsm_cubin *cubin);

// Leaves cubin->image NULL if the cubin is missing, or if it fails its checksum.
bool bsm_store_get_cubin(bsm_store *store, const char *key, bsm_cubin *cubin);

// ---- The file as a whole

typedef struct {
    int format_version;
    int64_t winners, measurements, failures, cubins, file_bytes;
} bsm_store_summary;

bool bsm_store_summarize(bsm_store *store, bsm_store_summary *summary);

#endif
