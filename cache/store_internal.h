// What the files of this folder share: the connection, and the one way in which they run SQL.
#ifndef BSM_STORE_INTERNAL_H
#define BSM_STORE_INTERNAL_H

#include "upkeep.h"

#include <sqlite3.h>
#include <sys/types.h>

enum {
    BSM_MAX_CUBIN_BYTES = 32 << 20,
    BSM_MAX_ROW_BYTES = BSM_MAX_CUBIN_BYTES + (1 << 20), // compression can make a cubin slightly larger
    BSM_LOCK_WAIT_SECONDS = 60,
};

struct bsm_store {
    sqlite3 *db;
    pid_t opener; // the one process that may use or close `db`
    bool writable;
    bool is_writing;          // in the open transaction, if there is one
    char *full_path;          // for reopening, whatever the working folder has become
    bsm_key_today *key_today; // behind the SQL function of that name
    char path[];              // as the caller spelled it, for messages
};

// ---- store.c

// Whether the open file has lost its name. SQLite finds a journal by name, so it would take another file's for its own.
bool bsm_store_has_moved(const bsm_store *store);

// Reopens a store whose file has moved. While nothing is in its place, reading goes on in the old file, and writing
// starts a new one. The caller holds no transaction.
bool bsm_store_follow_file(bsm_store *store, bool for_writing);

// ---- cubins.c

// Copies the intact cubins of `from`, in the open transaction of `store`. Adds the number of the others to `damaged`.
bool bsm_cubins_merge(bsm_store *store, bsm_store *from, int64_t *damaged);

// ---- error.c. Both return false.

// Sets the error to "cache 'PATH' " and the formatted predicate.
__attribute__((format(printf, 2, 3))) bool bsm_store_fail(const char *path, const char *format, ...);

// Sets the error to what an extended SQLite result code means to a user.
bool bsm_store_fail_with(const bsm_store *store, int code);

// ---- path.c

// Makes the folders that lead to a file.
bool bsm_store_make_folders(const char *path);

// ---- schema.c

// Refuses a foreign or newer file by its first bytes, before SQLite can roll back, checkpoint or lock anything.
bool bsm_schema_check_header(bsm_store *store);

// Creates the tables of a new writable store, and checks those of any store.
bool bsm_schema_prepare(bsm_store *store);

// Brings an older file up to this version's format, in the caller's transaction or else in one of its own.
bool bsm_schema_upgrade(bsm_store *store);

// Whether the file has the columns timing, toolchain and repeats, which came with format 2.
bool bsm_schema_has_methods(bsm_store *store, bool *has);

// ---- functions.c

// Lets statements call key_today(problem, m, arch, config), which is NULL for an unusable result, and
// blames_kernel(stage, repeats). Call it within the transaction: a reopened file starts without them.
bool bsm_sql_define_functions(bsm_store *store, bsm_key_today *key_today);

// For a row of that name in a statement.
#define KEY_TODAY(row) "key_today(" row ".problem, " row ".m, " row ".arch, " row ".config)"
#define IS_CURRENT(row) "(" KEY_TODAY(row) " IS " row ".cubin_key)"
#define BLAMES_KERNEL(row) "blames_kernel(" row ".stage, " row ".repeats)"

// ---- sql.c

typedef struct {
    int type; // SQLITE_INTEGER, SQLITE_FLOAT, SQLITE_TEXT or SQLITE_BLOB
    int64_t integer;
    double real;
    const void *data;
    size_t bytes;
} bsm_sql_value;

static inline bsm_sql_value bsm_sql_integer(int64_t integer) {
    return (bsm_sql_value){.type = SQLITE_INTEGER, .integer = integer};
}
static inline bsm_sql_value bsm_sql_real(double real) { return (bsm_sql_value){.type = SQLITE_FLOAT, .real = real}; }
static inline bsm_sql_value bsm_sql_text(const char *text) {
    return (bsm_sql_value){.type = SQLITE_TEXT, .data = text ? text : ""};
}
static inline bsm_sql_value bsm_sql_blob(const void *data, size_t bytes) {
    return (bsm_sql_value){.type = SQLITE_BLOB, .data = data, .bytes = bytes};
}

static inline const char *bsm_sql_text_at(sqlite3_stmt *row, int column) {
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

typedef struct {
    const char *sql;          // one statement. Values reach it as parameters, never as part of this text.
    bsm_sql_value values[15]; // ?1, ?2 and so on
    // May be NULL. Returns SQLITE_OK for the next row, SQLITE_DONE for no more, or an error.
    int (*read_row)(void *context, sqlite3_stmt *row);
    void *context;
} bsm_statement;

bool bsm_sql_run(bsm_store *store, const bsm_statement *statement);

// Runs statements that take no values.
bool bsm_sql_script(bsm_store *store, const char *sql);

// Runs a query whose answer is one integer.
bool bsm_sql_count(bsm_store *store, const char *sql, int64_t *answer);

// Runs the statements as one change, in the caller's transaction or else in one of its own.
bool bsm_sql_write(bsm_store *store, const bsm_statement *statements, int count);

bool bsm_sql_in_transaction(const bsm_store *store);

// Rolls back the open transaction, if any, and keeps the error. Returns false.
bool bsm_sql_abandon(bsm_store *store);

#endif
