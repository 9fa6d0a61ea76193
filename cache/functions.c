// SQL functions: whether a row is about the source that this version generates, and what a failure blames.
#include "store_internal.h"

static void key_today_of(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const bsm_store *store = sqlite3_user_data(call);
    const bsm_result result = {.problem = (const char *)sqlite3_value_text(arguments[0]),
                               .m = sqlite3_value_int64(arguments[1]),
                               .arch = (const char *)sqlite3_value_text(arguments[2]),
                               .config = (const char *)sqlite3_value_text(arguments[3])};
    bsm_cubin_key key;
    if (result.problem && result.arch && result.config && store->key_today(&result, &key))
        sqlite3_result_text(call, key.text, -1, SQLITE_TRANSIENT);
}

static void blames_kernel(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const bsm_result failure = {.stage = (const char *)sqlite3_value_text(arguments[0]),
                                .repeats = sqlite3_value_int(arguments[1])};
    sqlite3_result_int(call, failure.stage && bsm_blame_for(&failure) == BSM_BLAME_KERNEL);
}

bool bsm_sql_define_functions(bsm_store *store, bsm_key_today *key_today) {
    const int flags = SQLITE_UTF8 | SQLITE_DIRECTONLY;
    store->key_today = key_today;
    int code = sqlite3_create_function(store->db, "key_today", 4, flags, store, key_today_of, NULL, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_create_function(store->db, "blames_kernel", 2, flags, NULL, blames_kernel, NULL, NULL);
    return code == SQLITE_OK || bsm_store_fail_with(store, code);
}
