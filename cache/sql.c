// Statements and transactions.
#include "store_internal.h"

#include <string.h>

static int bind_value(sqlite3_stmt *prepared, int parameter, const bsm_sql_value *value) {
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(prepared, parameter, value->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(prepared, parameter, value->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(prepared, parameter, value->data, -1, SQLITE_STATIC);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(prepared, parameter, value->data, value->bytes, SQLITE_STATIC);
    default:
        return SQLITE_MISUSE;
    }
}

// Preparing costs more than running, and we have only a few dozen statements, so the connection keeps them all.
static int prepare(sqlite3 *db, const char *sql, sqlite3_stmt **prepared) {
    for (*prepared = NULL; (*prepared = sqlite3_next_stmt(db, *prepared));)
        if (!sqlite3_stmt_busy(*prepared) && strcmp(sqlite3_sql(*prepared), sql) == 0) return SQLITE_OK;
    return sqlite3_prepare_v2(db, sql, -1, prepared, NULL);
}

// Returns SQLITE_DONE if all went well.
static int execute(sqlite3 *db, const bsm_statement *statement) {
    sqlite3_stmt *prepared = NULL;
    int code = prepare(db, statement->sql, &prepared);
    for (int i = 0; code == SQLITE_OK && i < sqlite3_bind_parameter_count(prepared); i++)
        code = bind_value(prepared, i + 1, &statement->values[i]);
    while (code == SQLITE_OK) {
        code = sqlite3_step(prepared);
        if (code == SQLITE_ROW)
            code = statement->read_row ? statement->read_row(statement->context, prepared) : SQLITE_OK;
    }
    sqlite3_reset(prepared);
    return code;
}

// A writer killed in mid-commit leaves a journal that only a writable connection can roll back. Readers do not
// hold one all along, since opening a file for writing makes an overlay file system copy the whole of it.
static void roll_back_interrupted_write(const bsm_store *store) {
    sqlite3 *db = NULL;
    if (sqlite3_open_v2(sqlite3_db_filename(store->db, "main"), &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK) {
        sqlite3_busy_timeout(db, BSM_LOCK_WAIT_SECONDS * 1000);
        sqlite3_exec(db, "PRAGMA schema_version", NULL, NULL, NULL);
    }
    sqlite3_close(db);
}

// Both codes that lead to a second try are met while taking the lock, so no row has been read yet.
static bool run(bsm_store *store, const bsm_statement *statement, bool for_writing) {
    const bool may_reopen = !bsm_sql_in_transaction(store);
    if (may_reopen && !bsm_store_follow_file(store, for_writing)) return false;
    int code = execute(store->db, statement);
    if (code == SQLITE_BUSY && may_reopen && bsm_store_has_moved(store)) {
        if (!bsm_store_follow_file(store, for_writing)) return false;
        code = execute(store->db, statement);
    }
    if (code == SQLITE_READONLY_ROLLBACK) {
        roll_back_interrupted_write(store);
        code = execute(store->db, statement);
    }
    return code == SQLITE_DONE || bsm_store_fail_with(store, code);
}

bool bsm_sql_run(bsm_store *store, const bsm_statement *statement) { return run(store, statement, false); }

bool bsm_sql_script(bsm_store *store, const char *sql) {
    int code = sqlite3_exec(store->db, sql, NULL, NULL, NULL);
    return code == SQLITE_OK || bsm_store_fail_with(store, code);
}

static int read_integer(void *answer, sqlite3_stmt *row) {
    *(int64_t *)answer = sqlite3_column_int64(row, 0);
    return SQLITE_OK;
}

bool bsm_sql_count(bsm_store *store, const char *sql, int64_t *answer) {
    *answer = 0;
    return bsm_sql_run(store, &(bsm_statement){.sql = sql, .read_row = read_integer, .context = answer});
}

// ---- Transactions

bool bsm_sql_in_transaction(const bsm_store *store) { return !sqlite3_get_autocommit(store->db); }

bool bsm_sql_abandon(bsm_store *store) {
    if (bsm_sql_in_transaction(store)) sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

bool bsm_store_begin(bsm_store *store) {
    if (!store->writable) return bsm_store_fail(store->path, "was opened read-only");
    if (bsm_sql_in_transaction(store)) return bsm_store_fail(store->path, "is already in a transaction");
    // A deferred transaction that later asks for the write lock fails at once instead of waiting for it.
    store->is_writing = run(store, &(bsm_statement){.sql = "BEGIN IMMEDIATE"}, true);
    return store->is_writing;
}

bool bsm_store_begin_reading(bsm_store *store) {
    const bool begun = bsm_sql_run(store, &(bsm_statement){.sql = "BEGIN"});
    if (begun) store->is_writing = false;
    return begun;
}

bool bsm_store_commit(bsm_store *store) {
    if (!bsm_sql_in_transaction(store)) return bsm_store_fail(store->path, "has no transaction to commit");
    // SQLite would commit to a file that no one can open any more, and report success.
    if (store->is_writing && bsm_store_has_moved(store)) {
        bsm_store_fail_with(store, SQLITE_READONLY_DBMOVED);
        return bsm_sql_abandon(store);
    }
    return bsm_sql_script(store, "COMMIT") || bsm_sql_abandon(store);
}

bool bsm_sql_write(bsm_store *store, const bsm_statement *statements, int count) {
    const bool stands_alone = !bsm_sql_in_transaction(store);
    if (stands_alone && !bsm_store_begin(store)) return false;
    for (int i = 0; i < count; i++)
        if (!bsm_sql_run(store, &statements[i])) return bsm_sql_abandon(store);
    return !stands_alone || bsm_store_commit(store);
}
