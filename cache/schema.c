// The tables, their version, and how a file is known to be ours.
#include "store_internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { APPLICATION_ID = 0x42534d43 }; // "BSMC"

// Entry i takes a file from version i to version i + 1. To change the schema, append one; never edit one.
// An entry may only add, since a reader cannot migrate, and takes an older file as it is.
// Result tables are stored in the order of their key, so a look-up reads one run of neighbouring rows.
static const char *const migrations[] = {
    "CREATE TABLE winners (\n"
    "    problem TEXT NOT NULL, arch TEXT NOT NULL, card TEXT NOT NULL, m INTEGER NOT NULL,\n"
    "    config TEXT NOT NULL, cubin_key TEXT NOT NULL,\n"
    "    time_us REAL NOT NULL, spread_us REAL NOT NULL, rounds INTEGER NOT NULL, recorded INTEGER NOT NULL,\n"
    "    PRIMARY KEY (problem, arch, card, m)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE measurements (\n"
    "    problem TEXT NOT NULL, arch TEXT NOT NULL, card TEXT NOT NULL, m INTEGER NOT NULL,\n"
    "    config TEXT NOT NULL, cubin_key TEXT NOT NULL,\n"
    "    time_us REAL NOT NULL, spread_us REAL NOT NULL, rounds INTEGER NOT NULL, recorded INTEGER NOT NULL,\n"
    "    PRIMARY KEY (problem, arch, card, m, config)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE failures (\n"
    "    problem TEXT NOT NULL, arch TEXT NOT NULL, card TEXT NOT NULL, m INTEGER NOT NULL,\n"
    "    config TEXT NOT NULL, cubin_key TEXT NOT NULL,\n"
    "    stage TEXT NOT NULL, reason TEXT NOT NULL, recorded INTEGER NOT NULL,\n"
    "    PRIMARY KEY (problem, arch, card, m, config)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE cubins (\n"
    "    key TEXT NOT NULL PRIMARY KEY, compiler TEXT NOT NULL, recorded INTEGER NOT NULL,\n"
    "    bytes INTEGER NOT NULL, checksum INTEGER NOT NULL, zstd_image BLOB NOT NULL\n"
    ");",

    // The defaults describe the rows of format 1.
    "ALTER TABLE winners ADD COLUMN timing TEXT NOT NULL DEFAULT 'back-to-back';\n"
    "ALTER TABLE measurements ADD COLUMN timing TEXT NOT NULL DEFAULT 'back-to-back';\n"
    "ALTER TABLE failures ADD COLUMN toolchain TEXT NOT NULL DEFAULT '';\n"
    "ALTER TABLE failures ADD COLUMN repeats INTEGER NOT NULL DEFAULT 0;",
};

enum { FORMAT_VERSION = sizeof migrations / sizeof migrations[0] };

static bool check_identity(const bsm_store *store, int64_t application_id, int64_t version) {
    if (application_id != APPLICATION_ID || version < 1)
        return bsm_store_fail(store->path, "is not a blocksmith cache, but another program's SQLite file");
    if (version > FORMAT_VERSION)
        return bsm_store_fail(store->path, "is of format %" PRId64 ", newer than this blocksmith's %d; upgrade it",
                              version, FORMAT_VERSION);
    return true;
}

// We borrow SQLite's descriptor: closing one of our own would drop every lock that this process has on the file.
static sqlite3_file *file_of(const bsm_store *store) {
    sqlite3_file *file = NULL;
    sqlite3_file_control(store->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    return file;
}

static int64_t big_endian_32(const unsigned char *bytes) {
    return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

bool bsm_schema_check_header(bsm_store *store) {
    static const char magic[] = "SQLite format 3";
    enum { HEADER_BYTES = 100, USER_VERSION_OFFSET = 60, APPLICATION_ID_OFFSET = 68 };

    sqlite3_file *file = file_of(store);
    unsigned char header[HEADER_BYTES];
    const bool empty = file->pMethods->xRead(file, header, 1, 0) == SQLITE_IOERR_SHORT_READ;
    if (empty) return true;

    int code = file->pMethods->xRead(file, header, sizeof header, 0); // a short read pads with zeros
    if (code != SQLITE_OK && code != SQLITE_IOERR_SHORT_READ) return bsm_store_fail_with(store, code);
    if (memcmp(header, magic, sizeof magic) != 0) return bsm_store_fail(store->path, "is not a blocksmith cache");
    if (code == SQLITE_IOERR_SHORT_READ) return bsm_store_fail_with(store, SQLITE_CORRUPT);
    return check_identity(store, big_endian_32(header + APPLICATION_ID_OFFSET),
                          big_endian_32(header + USER_VERSION_OFFSET));
}

// Gives version 0 for an empty file. The caller holds a transaction.
static bool read_version(bsm_store *store, int64_t *version) {
    int64_t application_id, page_bytes;
    if (!bsm_sql_count(store, "PRAGMA user_version", version) ||
        !bsm_sql_count(store, "PRAGMA application_id", &application_id) ||
        !bsm_sql_count(store, "PRAGMA page_size", &page_bytes))
        return false;

    sqlite3_file *file = file_of(store);
    sqlite3_int64 file_bytes = 0;
    int code = file->pMethods->xFileSize(file, &file_bytes);
    if (code != SQLITE_OK) return bsm_store_fail_with(store, code);
    if (file_bytes == 0) return true;
    // SQLite notices missing pages, but reads a last page that was cut short as zeros.
    if (file_bytes % page_bytes != 0) return bsm_store_fail_with(store, SQLITE_CORRUPT);
    return check_identity(store, application_id, *version);
}

static bool migrate(bsm_store *store) {
    // Another process may have done it while we waited for the lock.
    int64_t version;
    if (!read_version(store, &version)) return false;
    for (; version < FORMAT_VERSION; version++)
        if (!bsm_sql_script(store, migrations[version])) return false;

    char stamp[96];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
             FORMAT_VERSION);
    return bsm_sql_script(store, stamp);
}

// The version is read afresh each time, since another process may upgrade the file while this one has it open.
bool bsm_schema_has_methods(bsm_store *store, bool *has) {
    int64_t version;
    const bool known = bsm_sql_count(store, "PRAGMA user_version", &version);
    *has = version >= 2;
    return known;
}

// Earlier releases refuse an upgraded file, so a file keeps its format until a result is written to it.
bool bsm_schema_upgrade(bsm_store *store) {
    int64_t version;
    if (!bsm_sql_count(store, "PRAGMA user_version", &version)) return bsm_sql_abandon(store);
    if (version >= FORMAT_VERSION) return true;
    const bool stands_alone = !bsm_sql_in_transaction(store);
    if (stands_alone && !bsm_store_begin(store)) return false;
    if (!migrate(store)) return bsm_sql_abandon(store);
    return !stands_alone || bsm_store_commit(store);
}

bool bsm_schema_prepare(bsm_store *store) {
    int64_t version;
    if (!bsm_store_begin_reading(store) || !read_version(store, &version) || !bsm_store_commit(store)) return false;

    if (version == 0 && !store->writable) return bsm_store_fail(store->path, "is an empty file");
    if (version == 0 && !bsm_schema_upgrade(store)) return false;
    return bsm_sql_run(store, &(bsm_statement){.sql = "SELECT 1 FROM winners, measurements, failures, cubins LIMIT 0"});
}
