// Opening a file that anyone may have written, and opening it again once it has been replaced.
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

// Links are left unresolved. SQLite cannot take an absolute name for a URI or for ":memory:".
static bool find_full_path(bsm_store *store) {
    const bool relative = store->path[0] != '/';
    char folder[PATH_MAX] = "";
    if ((!relative || getcwd(folder, sizeof folder)) &&
        asprintf(&store->full_path, "%s%s%s", folder, relative ? "/" : "", store->path) >= 0)
        return true;
    store->full_path = NULL;
    return bsm_store_fail(store->path, "cannot be opened: %s", strerror(errno));
}

bool bsm_store_has_moved(const bsm_store *store) {
    int moved = 0;
    sqlite3_file_control(store->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    return moved;
}

// SQLite's busy handler. Each new try for a lock looks for a journal, so the wait ends if the file moves meanwhile.
static int wait_for_lock(void *store, int tries) {
    enum { QUICK_TRIES = 20, SLOW_PAUSE_MS = 25 };
    if (tries >= QUICK_TRIES + BSM_LOCK_WAIT_SECONDS * 1000 / SLOW_PAUSE_MS) return 0;
    sqlite3_sleep(tries < QUICK_TRIES ? 1 + tries : SLOW_PAUSE_MS);
    return !bsm_store_has_moved(store);
}

static bool connect_to_file(bsm_store *store) {
    const int access = store->writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
    int code = sqlite3_open_v2(store->full_path, &store->db, access | SQLITE_OPEN_NOMUTEX, NULL);
    if (code == SQLITE_OK) code = sqlite3_extended_result_codes(store->db, 1);
    if (code == SQLITE_OK) code = sqlite3_busy_handler(store->db, wait_for_lock, store);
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

static bool open_file(bsm_store *store) {
    store->opener = getpid();
    return connect_to_file(store) && bsm_schema_check_header(store) && distrust_file(store) &&
           (!store->writable || check_write_access(store)) && bsm_schema_prepare(store);
}

// Closing an inherited connection could roll back the parent's transaction, so a child abandons it.
static void close_file(sqlite3 *db, pid_t opener) {
    if (!db || opener != getpid()) return;
    for (sqlite3_stmt *kept; (kept = sqlite3_next_stmt(db, NULL));) sqlite3_finalize(kept);
    sqlite3_close(db);
}

bool bsm_store_open(const char *path, bool writable, bsm_store **store) {
    *store = NULL;
    if (!check_path(path, writable)) return false;

    const size_t path_bytes = strlen(path) + 1;
    bsm_store *opened = calloc(1, sizeof *opened + path_bytes);
    if (!opened) return bsm_store_fail(path, "cannot be opened: out of memory");
    memcpy(opened->path, path, path_bytes);
    opened->writable = writable;

    if (!find_full_path(opened) || !open_file(opened)) {
        bsm_store_close(opened);
        return false;
    }
    *store = opened;
    return true;
}

void bsm_store_close(bsm_store *store) {
    if (!store) return;
    close_file(store->db, store->opener);
    free(store->full_path);
    free(store);
}

// A failure leaves the old connection in place, so the next call tries again.
static bool reopen(bsm_store *store) {
    if (!check_path(store->full_path, store->writable)) return false;
    sqlite3 *const old_db = store->db;
    const pid_t old_opener = store->opener;
    if (open_file(store)) {
        close_file(old_db, old_opener);
        return true;
    }
    close_file(store->db, store->opener);
    store->db = old_db;
    store->opener = old_opener;
    return false;
}

bool bsm_store_reopen_if_inherited(bsm_store *store) { return store->opener == getpid() || reopen(store); }

bool bsm_store_follow_file(bsm_store *store, bool for_writing) {
    if (!bsm_store_has_moved(store) || (!for_writing && access(store->full_path, F_OK) != 0)) return true;
    return reopen(store);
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
