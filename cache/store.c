// Opening a file that anyone may have written.
#include "store_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool check_path(const char *path, bool writable) {
    if (!path || !path[0]) return bsm_store_fail("", "is not a file name");
    if (path[strlen(path) - 1] == '/') return bsm_store_fail(path, "is a folder, not a file");

    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno != ENOENT) return bsm_store_fail(path, "cannot be opened: %s", strerror(errno));
        return writable ? bsm_store_make_folders(path) : bsm_store_fail(path, "does not exist");
    }
    if (S_ISDIR(status.st_mode)) return bsm_store_fail(path, "is a folder, not a file");
    return S_ISREG(status.st_mode) || bsm_store_fail(path, "is not a regular file");
}

static bool connect_to_file(bsm_store *store) {
    // With "./" in front, SQLite cannot take a name for a URI or for ":memory:".
    char name[PATH_MAX + 2];
    snprintf(name, sizeof name, "%s%s", store->path[0] == '/' ? "" : "./", store->path);

    const int access = store->writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
    int code = sqlite3_open_v2(name, &store->db, access | SQLITE_OPEN_NOMUTEX, NULL);
    if (code == SQLITE_OK) code = sqlite3_extended_result_codes(store->db, 1);
    if (code == SQLITE_OK) code = sqlite3_busy_timeout(store->db, BSM_LOCK_WAIT_SECONDS * 1000);
    return code == SQLITE_OK || bsm_store_fail_with(store, code);
}

// Nothing that the file's schema contains may run, and no row may ask for much memory.
static bool distrust_file(bsm_store *store) {
    static const struct {
        int option, value;
    } settings[] = {
        {SQLITE_DBCONFIG_DEFENSIVE, 1},      {SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0}, {SQLITE_DBCONFIG_ENABLE_VIEW, 0},
        {SQLITE_DBCONFIG_ENABLE_TRIGGER, 0}, {SQLITE_DBCONFIG_ENABLE_FKEY, 0},
    };
    for (size_t i = 0; i < sizeof settings / sizeof settings[0]; i++) {
        int code = sqlite3_db_config(store->db, settings[i].option, settings[i].value, (int *)NULL);
        if (code != SQLITE_OK) return bsm_store_fail_with(store, code);
    }
    sqlite3_drop_modules(store->db, NULL); // virtual tables
    sqlite3_limit(store->db, SQLITE_LIMIT_LENGTH, BSM_MAX_ROW_BYTES);
    sqlite3_limit(store->db, SQLITE_LIMIT_SQL_LENGTH, 16 << 10);
    sqlite3_limit(store->db, SQLITE_LIMIT_EXPR_DEPTH, 32);
    return bsm_sql_script(store, "PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0");
}

// SQLite would say so only at the first write, which may come after minutes of tuning.
static bool check_write_access(const bsm_store *store) {
    if (sqlite3_db_readonly(store->db, "main")) return bsm_store_fail(store->path, "is read-only");

    char real_path[PATH_MAX];
    snprintf(real_path, sizeof real_path, "%s", sqlite3_db_filename(store->db, "main"));
    return faccessat(AT_FDCWD, dirname(real_path), W_OK, AT_EACCESS) == 0 ||
           bsm_store_fail(store->path, "lies in a read-only folder, where its journal cannot be written");
}

bool bsm_store_open(const char *path, bool writable, bsm_store **store) {
    *store = NULL;
    if (!check_path(path, writable)) return false;

    const size_t path_bytes = strlen(path) + 1;
    bsm_store *opened = calloc(1, sizeof *opened + path_bytes);
    if (!opened) return bsm_store_fail(path, "cannot be opened: out of memory");
    memcpy(opened->path, path, path_bytes);
    opened->opener = getpid();
    opened->writable = writable;

    if (!connect_to_file(opened) || !bsm_schema_check_header(opened) || !distrust_file(opened) ||
        (writable && !check_write_access(opened)) || !bsm_schema_prepare(opened)) {
        bsm_store_close(opened);
        return false;
    }
    *store = opened;
    return true;
}

void bsm_store_close(bsm_store *store) {
    if (!store) return;
    // Closing an inherited connection could roll back the parent's transaction, so a child abandons it.
    if (store->db && store->opener == getpid()) {
        for (sqlite3_stmt *kept; (kept = sqlite3_next_stmt(store->db, NULL));) sqlite3_finalize(kept);
        sqlite3_close(store->db);
    }
    free(store);
}

bool bsm_store_reopen_if_inherited(bsm_store **store) {
    if ((*store)->opener == getpid()) return true;
    bsm_store *own = NULL;
    if (!bsm_store_open(sqlite3_db_filename((*store)->db, "main"), (*store)->writable, &own)) return false;
    bsm_store_close(*store);
    *store = own;
    return true;
}

bool bsm_store_summarize(bsm_store *store, bsm_store_summary *summary) {
    int64_t version, pages, page_bytes;
    if (!bsm_sql_count(store, "PRAGMA user_version", &version) || !bsm_sql_count(store, "PRAGMA page_count", &pages) ||
        !bsm_sql_count(store, "PRAGMA page_size", &page_bytes))
        return false;
    summary->format_version = (int)version;
    summary->file_bytes = pages * page_bytes;
    return bsm_sql_count(store, "SELECT count(*) FROM winners", &summary->winners) &&
           bsm_sql_count(store, "SELECT count(*) FROM measurements", &summary->measurements) &&
           bsm_sql_count(store, "SELECT count(*) FROM failures", &summary->failures) &&
           bsm_sql_count(store, "SELECT count(*) FROM cubins", &summary->cubins);
}
