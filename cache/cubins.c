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

static int unpack_row(void *context, sqlite3_stmt *row) {
    enum { COMPILER, BYTES, CHECKSUM, ZSTD_IMAGE };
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

    const char *compiler = (const char *)sqlite3_column_text(row, COMPILER);
    snprintf(cubin->compiler, sizeof cubin->compiler, "%s", compiler ? compiler : "");
    cubin->image = image;
    cubin->bytes = bytes;
    return SQLITE_DONE;
}

bool bsm_store_get_cubin(bsm_store *store, const char *key, bsm_cubin *cubin) {
    // `key` may point into *cubin.
    bsm_cubin found = {0};
    snprintf(found.key.text, sizeof found.key.text, "%s", key);
    const bsm_statement query = {
        .sql = "SELECT compiler, bytes, checksum, zstd_image FROM cubins WHERE key = ? AND length(zstd_image) <= ?",
        .values = {bsm_sql_text(key), bsm_sql_integer(BSM_MAX_ROW_BYTES)},
        .read_row = unpack_row,
        .context = &found,
    };
    const bool answered = bsm_sql_run(store, &query);
    *cubin = found;
    return answered;
}
