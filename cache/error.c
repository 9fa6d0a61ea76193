// Messages that name the file and the cause.
#include "store_internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[1024];

const char *bsm_store_error(void) { return last_error; }

bool bsm_store_fail(const char *path, const char *format, ...) {
    // A very long path must leave room for the cause.
    int used = snprintf(last_error, sizeof last_error, "cache '%.600s' ", path);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error + used, sizeof last_error - (size_t)used, format, arguments);
    va_end(arguments);
    return false;
}

static const char *system_reason(const bsm_store *store) {
    int number = sqlite3_system_errno(store->db);
    // A failed commit leaves its cause, such as a quota, with the file alone.
    if (!number) sqlite3_file_control(store->db, "main", SQLITE_FCNTL_LAST_ERRNO, &number);
    return number ? strerror(number) : sqlite3_errmsg(store->db);
}

bool bsm_store_fail_with(const bsm_store *store, int code) {
    const char *path = store->path;
    if (code == SQLITE_READONLY_ROLLBACK)
        return bsm_store_fail(path, "holds an interrupted write; open it once as a user who may write to it");

    const int primary_code = code & 0xff;
    if (code == SQLITE_READONLY_DBMOVED || (primary_code == SQLITE_BUSY && bsm_store_has_moved(store)))
        return bsm_store_fail(path, "was moved or replaced while it was in use; run this again");
    switch (primary_code) {
    case SQLITE_BUSY:
        return bsm_store_fail(path, "was kept locked by another process for %d seconds", BSM_LOCK_WAIT_SECONDS);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return bsm_store_fail(path, "is damaged; restore it from a copy, or move it away and tune again");
    case SQLITE_FULL:
        return bsm_store_fail(path, "cannot grow: the disk is full");
    case SQLITE_CANTOPEN:
        return bsm_store_fail(path, "cannot be opened: %s", system_reason(store));
    case SQLITE_IOERR:
        return bsm_store_fail(path, "cannot be read or written: %s", system_reason(store));
    case SQLITE_ERROR: // our SQL is sound, so the file's tables are not the ones we made
        return bsm_store_fail(path, "is damaged or was altered: %s", sqlite3_errmsg(store->db));
    default:
        return bsm_store_fail(path, "cannot be used: %s", sqlite3_errstr(code));
    }
}
