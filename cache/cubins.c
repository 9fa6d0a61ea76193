// Compiled kernels. The driver takes an image without a length, so none leaves here unless it is intact.
#include "store_internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zstd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

bsm_cubin_key bsm_cubin_key_of(const char *source, const char *options, const char *arch) {
    // Each part is hashed alone, so that text moved from one to the next changes the key.
    const char *parts[] = {source, options, arch};
    XXH128_canonical_t digests[3];
    for (int i = 0; i < 3; i++) XXH128_canonicalFromHash(&digests[i], XXH3_128bits(parts[i], strlen(parts[i])));
    const XXH128_hash_t hash = XXH3_128bits(digests, sizeof digests);

    bsm_cubin_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return key;
}

// Seeded with the key, so that an intact image under the wrong key fails too.
static int64_t checksum_of(const bsm_cubin_key *key, const void *image, size_t bytes) {
    return (int64_t)XXH3_64bits_withSeed(image, bytes, XXH3_64bits(key->text, strlen(key->text)));
}

static bool refuse(bsm_store *store, const char *reason) {
    bsm_store_fail(store->path, "cannot take this cubin: %s", reason);
    return bsm_sql_abandon(store);
}

bool bsm_store_put_cubin(bsm_store *store, const bsm_cubin *cubin) {
    if (!cubin->image || cubin->bytes == 0) return refuse(store, "it is empty");
    if (cubin->bytes > BSM_MAX_CUBIN_BYTES) return refuse(store, "it is too large");

    const size_t capacity = ZSTD_compressBound(cubin->bytes);
    void *packed = malloc(capacity);
    if (!packed) return refuse(store, "out of memory");
    const size_t packed_bytes = ZSTD_compress(packed, capacity, cubin->image, cubin->bytes, ZSTD_CLEVEL_DEFAULT);

    const bsm_statement replace = {
        .sql = "REPLACE INTO cubins (key, compiler, recorded, bytes, checksum, zstd_image) VALUES (?, ?, ?, ?, ?, ?)",
        .values = {bsm_sql_text(cubin->key.text), bsm_sql_text(cubin->compiler), bsm_sql_integer(time(NULL)),
                   bsm_sql_integer((int64_t)cubin->bytes),
                   bsm_sql_integer(checksum_of(&cubin->key, cubin->image, cubin->bytes)),
                   bsm_sql_blob(packed, packed_bytes)},
    };
    const bool stored =
        ZSTD_isError(packed_bytes) ? refuse(store, ZSTD_getErrorName(packed_bytes)) : bsm_sql_write(store, &replace, 1);
    free(packed);
    return stored;
}

#define COLUMNS "compiler, bytes, checksum, zstd_image, recorded, key"
enum { COMPILER, BYTES, CHECKSUM, ZSTD_IMAGE, RECORDED, KEY };

static int unpack_row(void *context, sqlite3_stmt *row) {
    bsm_cubin *cubin = context;
    const int64_t claimed_bytes = sqlite3_column_int64(row, BYTES);
    if (claimed_bytes <= 0 || claimed_bytes > BSM_MAX_CUBIN_BYTES) return SQLITE_DONE;

    const size_t bytes = (size_t)claimed_bytes;
    void *image = malloc(bytes);
    if (!image) return SQLITE_NOMEM;
    const void *packed = sqlite3_column_blob(row, ZSTD_IMAGE);
    if (ZSTD_decompress(image, bytes, packed, (size_t)sqlite3_column_bytes(row, ZSTD_IMAGE)) != bytes ||
        checksum_of(&cubin->key, image, bytes) != sqlite3_column_int64(row, CHECKSUM)) {
        free(image);
        return SQLITE_DONE;
    }

    snprintf(cubin->compiler, sizeof cubin->compiler, "%s", bsm_sql_text_at(row, COMPILER));
    cubin->image = image;
    cubin->bytes = bytes;
    return SQLITE_DONE;
}

bool bsm_store_get_cubin(bsm_store *store, const char *key, bsm_cubin *cubin) {
    // `key` may point into *cubin.
    bsm_cubin found = {0};
    snprintf(found.key.text, sizeof found.key.text, "%s", key);
    const bsm_statement query = {
        .sql = "SELECT " COLUMNS " FROM cubins WHERE key = ? AND length(zstd_image) <= ?",
        .values = {bsm_sql_text(key), bsm_sql_integer(BSM_MAX_ROW_BYTES)},
        .read_row = unpack_row,
        .context = &found,
    };
    const bool answered = bsm_sql_run(store, &query);
    *cubin = found;
    return answered;
}

// ---- Merging

typedef struct {
    bsm_store *store;
    int64_t damaged;
    bool failed;
} cubin_merge;

// Of two intact cubins the older compiler's stays, since more drivers can load it.
static bool admit(bsm_store *store, const bsm_cubin *cubin, sqlite3_stmt *row) {
    bsm_cubin ours;
    if (!bsm_store_get_cubin(store, cubin->key.text, &ours)) return false;
    const bool has_intact_one = ours.image != NULL;
    free(ours.image);

    const void *packed = sqlite3_column_blob(row, ZSTD_IMAGE);
    const bsm_statement replace = {
        .sql = "REPLACE INTO cubins (" COLUMNS ") SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE NOT ?7 OR (?1, ?3, ?5) <"
               " (SELECT compiler, checksum, recorded FROM cubins WHERE key = ?6)",
        .values = {bsm_sql_text(cubin->compiler), bsm_sql_integer((int64_t)cubin->bytes),
                   bsm_sql_integer(sqlite3_column_int64(row, CHECKSUM)),
                   bsm_sql_blob(packed, (size_t)sqlite3_column_bytes(row, ZSTD_IMAGE)),
                   bsm_sql_integer(sqlite3_column_int64(row, RECORDED)), bsm_sql_text(cubin->key.text),
                   bsm_sql_integer(has_intact_one)},
    };
    return bsm_sql_run(store, &replace);
}

static int merge_row(void *context, sqlite3_stmt *row) {
    cubin_merge *merge = context;
    bsm_cubin cubin = {0};
    snprintf(cubin.key.text, sizeof cubin.key.text, "%s", bsm_sql_text_at(row, KEY));
    if (unpack_row(&cubin, row) == SQLITE_NOMEM) return SQLITE_NOMEM;
    merge->damaged += !cubin.image;
    merge->failed = cubin.image && !admit(merge->store, &cubin, row);
    free(cubin.image);
    return merge->failed ? SQLITE_DONE : SQLITE_OK;
}

bool bsm_cubins_merge(bsm_store *store, bsm_store *from, int64_t *damaged) {
    cubin_merge merge = {.store = store};
    const bsm_statement query = {.sql = "SELECT " COLUMNS " FROM cubins", .read_row = merge_row, .context = &merge};
    const bool read = bsm_sql_run(from, &query);
    *damaged += merge.damaged;
    return read && !merge.failed;
}
