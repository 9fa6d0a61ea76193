// The store's file: odd paths, files that are not ours, and processes that share one, die, or run out of room.
#include "store_fixture.h"

#include <signal.h>
#include <sys/resource.h>

static void make_cache(const char *path) {
    bsm_store *store = open_store(path, true);
    put(store, BSM_WINNERS, measured(1, "first", 3));
    bsm_store_close(store);
}

static int count_winners(const char *path) {
    bsm_store *store = NULL;
    const int count = bsm_store_open(path, false, &store) ? count_results(store, BSM_WINNERS, everything) : -1;
    bsm_store_close(store);
    return count;
}

// ---- Paths

static void odd_names_are_only_names(void **state) {
    (void)state;
    const char *names[] = {":memory:", "file:a.db?mode=memory", "50% 'of' #1 \xc3\xa9.db", "-x", "new//deep/../a.db"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        make_cache(names[i]);
        assert_int_equal(access(names[i], F_OK), 0);
        assert_int_equal(count_winners(names[i]), 1);
    }
}

static void what_cannot_be_a_cache_is_named(void **state) {
    (void)state;
    bsm_store *store = NULL;
    assert_refused(bsm_store_open("missing/a.db", false, &store), "'missing/a.db' does not exist");
    assert_refused(bsm_store_open("", true, &store), "not a file name");
    assert_refused(bsm_store_open(".", true, &store), "is a folder");
    assert_refused(bsm_store_open("new/", true, &store), "is a folder");
    assert_refused(bsm_store_open("~/a.db", true, &store), "only a shell expands");
    assert_int_equal(count_files(), 0);

    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused(bsm_store_open("pipe", false, &store), "not a regular file");
    assert_refused(bsm_store_open("pipe/a.db", true, &store), "Not a directory");

    char long_name[5000] = "";
    memset(long_name, 'x', sizeof long_name - 1);
    assert_refused(bsm_store_open(long_name, true, &store), "too long");
    assert_null(store);
}

static void assert_default_path(const char *expected) {
    char path[64];
    assert_ok(bsm_store_default_path(path, sizeof path));
    assert_string_equal(path, expected);
}

static void the_default_path_follows_the_environment(void **state) {
    (void)state;
    char path[8];
    unsetenv("HOME");
    setenv("BLOCKSMITH_CACHE", "", 1);
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_refused(bsm_store_default_path(path, sizeof path), "set BLOCKSMITH_CACHE");
    setenv("HOME", "/home/ada", 1);
    assert_default_path("/home/ada/.cache/blocksmith/cache.db");
    setenv("XDG_CACHE_HOME", "/scratch", 1);
    assert_default_path("/scratch/blocksmith/cache.db");
    setenv("BLOCKSMITH_CACHE", "tuned.db", 1);
    assert_default_path("tuned.db");
    assert_refused(bsm_store_default_path(path, sizeof path), "too long");
}

// ---- Files that are not ours

typedef struct {
    size_t bytes;
    char data[1 << 16];
} contents;

static void read_cache(contents *into) {
    FILE *file = fopen(CACHE, "rb");
    assert_non_null(file);
    into->bytes = fread(into->data, 1, sizeof into->data, file);
    assert_true(feof(file));
    fclose(file);
}

static void write_cache(const char *text) { write_file(CACHE, text, strlen(text)); }

static void assert_refused_untouched(const char *cause) {
    static contents before, after;
    read_cache(&before);
    const size_t files = count_files();

    bsm_store *store = NULL;
    assert_refused(bsm_store_open(CACHE, false, &store), cause);
    assert_refused(bsm_store_open(CACHE, true, &store), cause);
    assert_non_null(strstr(bsm_store_error(), "'" CACHE "'"));

    read_cache(&after);
    assert_int_equal(after.bytes, before.bytes);
    assert_memory_equal(after.data, before.data, before.bytes);
    assert_int_equal(count_files(), files);
}

static void a_text_file_is_left_alone(void **state) {
    (void)state;
    write_cache("m,n,k\n16,4096,7168\n");
    assert_refused_untouched("is not a blocksmith cache");
    write_cache("\n"); // SQLite takes a file of one byte for an empty one
    assert_refused_untouched("is not a blocksmith cache");
}

static void another_programs_database_is_left_alone(void **state) {
    (void)state;
    // Merely reading and closing a database in WAL mode would fold its log into it.
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open(CACHE, &db), SQLITE_OK);
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, (int *)NULL);
    const char *sql = "PRAGMA user_version = 1; PRAGMA journal_mode = WAL; CREATE TABLE winners (name)";
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
    assert_int_equal(access(CACHE "-wal", F_OK), 0);
    assert_refused_untouched("another program's SQLite file");
}

static void a_newer_cache_is_left_alone(void **state) {
    (void)state;
    make_cache(CACHE);
    tamper("PRAGMA user_version = 99");
    assert_refused_untouched("format 99, newer");
}

static void a_truncated_cache_is_left_alone(void **state) {
    (void)state;
    make_cache(CACHE);
    struct stat whole;
    assert_int_equal(stat(CACHE, &whole), 0);
    const off_t lengths[] = {whole.st_size - 1, whole.st_size - 4096, 4096, 100, 50};
    for (size_t i = 0; i < sizeof lengths / sizeof lengths[0]; i++) {
        assert_int_equal(truncate(CACHE, lengths[i]), 0);
        assert_refused_untouched("is damaged");
    }
}

static void a_files_own_sql_never_runs(void **state) {
    (void)state;
    make_cache(CACHE);
    tamper("CREATE TRIGGER wipe AFTER INSERT ON measurements BEGIN DELETE FROM winners; END");
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_MEASUREMENTS, measured(1, "a", 3));
    bsm_store_close(store);
    assert_int_equal(count_winners(CACHE), 1);

    tamper("ALTER TABLE winners RENAME TO hidden; CREATE VIEW winners AS SELECT * FROM hidden");
    assert_refused_untouched("was altered");
}

static void an_empty_file_is_a_new_cache_to_a_writer(void **state) {
    (void)state;
    write_cache("");
    assert_refused(count_winners(CACHE) >= 0, "is an empty file");
    make_cache(CACHE);
    assert_int_equal(count_winners(CACHE), 1);
}

// ---- Other processes

enum { WRITERS = 16, READERS = 64, ROUNDS = 8 };

static bool write_winners(int rank) {
    bsm_store *store = NULL;
    bool succeeded = bsm_store_open(CACHE, true, &store);
    for (int i = 0; i < ROUNDS && succeeded; i++) {
        const bsm_result result = measured(100 + rank * ROUNDS + i, "config", 3);
        succeeded = bsm_store_put(store, BSM_WINNERS, &result);
    }
    bsm_store_close(store);
    return succeeded;
}

static bool write_or_read(int rank) {
    if (rank < WRITERS) return write_winners(rank);
    for (int i = 0; i < ROUNDS; i++)
        if (count_winners(CACHE) < 1) return false;
    return true;
}

static void writers_race_to_create_one_file(void **state) {
    (void)state;
    assert_int_equal(race(WRITERS, write_winners), WRITERS);
    assert_int_equal(count_winners(CACHE), WRITERS * ROUNDS);
}

static void writers_and_readers_share_one_file(void **state) {
    (void)state;
    make_cache(CACHE);
    assert_int_equal(race(WRITERS + READERS, write_or_read), WRITERS + READERS);
    assert_int_equal(count_winners(CACHE), 1 + WRITERS * ROUNDS);
}

static bool read_but_not_write(int rank) {
    (void)rank;
    if (!give_up_root()) return false;
    bsm_store *store = NULL;
    return count_winners(CACHE) == 1 && !bsm_store_open(CACHE, true, &store) &&
           strstr(bsm_store_error(), "read-only") && !bsm_store_open("new.db", true, &store) &&
           strstr(bsm_store_error(), "cannot be created: folder '.'");
}

static void a_read_only_folder_serves_readers(void **state) {
    (void)state;
    make_cache(CACHE);
    assert_int_equal(chmod(".", 0555), 0);
    assert_int_equal(chmod(CACHE, 0444), 0);
    assert_int_equal(race(READERS, read_but_not_write), READERS);
    assert_int_equal(chmod(CACHE, 0666), 0);
    assert_int_equal(race(1, read_but_not_write), 1);
    assert_int_equal(count_files(), 1);
}

// Writes so much that SQLite has to change the file before the commit.
static bool write_a_lot(bsm_store *store) {
    static char config[100000];
    memset(config, 'x', sizeof config - 1);
    bool succeeded = bsm_store_begin(store);
    for (int m = 0; m < 50 && succeeded; m++) {
        const bsm_result result = measured(m, config, 3);
        succeeded = bsm_store_put(store, BSM_WINNERS, &result);
    }
    return succeeded;
}

static bool die_while_writing(int rank) {
    (void)rank;
    bsm_store *store = NULL;
    if (bsm_store_open(CACHE, true, &store) && write_a_lot(store)) raise(SIGKILL);
    return false;
}

static void a_killed_writer_loses_nothing_committed(void **state) {
    (void)state;
    make_cache(CACHE);
    assert_int_equal(race(1, die_while_writing), 0);
    assert_int_equal(access(CACHE "-journal", F_OK), 0);
    assert_int_equal(count_winners(CACHE), 1);
    assert_int_equal(count_files(), 1);
}

static void replace_cache(void) {
    bsm_store *copy = open_store("copy.db", true);
    for (int m = 1; m <= 3; m++) put(copy, BSM_WINNERS, measured(m, "merged", 3));
    bsm_store_close(copy);
    assert_int_equal(rename("copy.db", CACHE), 0);
}

static void a_store_goes_on_with_the_file_that_replaced_its_own(void **state) {
    (void)state;
    make_cache(CACHE);
    bsm_store *reader = open_store(CACHE, false), *writer = open_store(CACHE, true);
    replace_cache();
    assert_int_equal(count_results(reader, BSM_WINNERS, everything), 3);
    put(writer, BSM_WINNERS, measured(4, "later", 3));
    assert_int_equal(count_winners(CACHE), 4);

    assert_ok(bsm_store_begin(writer));
    put(writer, BSM_WINNERS, measured(5, "too late", 3));
    replace_cache();
    assert_refused(bsm_store_commit(writer), "was moved or replaced");
    assert_int_equal(count_winners(CACHE), 3);
    bsm_store_close(reader);
    bsm_store_close(writer);
}

// The old file's connection would take the new file's journal for its own, and delete it.
static void a_replaced_files_holder_leaves_the_new_journal_to_do_its_work(void **state) {
    (void)state;
    make_cache(CACHE);
    bsm_store *server = open_store(CACHE, true);
    replace_cache();
    assert_int_equal(race(1, die_while_writing), 0);
    assert_int_equal(count_results(server, BSM_WINNERS, everything), 3);
    assert_int_equal(count_winners(CACHE), 3);
    bsm_store_close(server);
}

static bool run_out_of_room(int rank) {
    const struct rlimit small = {1 << 17, 1 << 17};
    signal(SIGXFSZ, SIG_IGN);
    bsm_store *store = NULL;
    if (setrlimit(RLIMIT_FSIZE, &small) != 0 || !bsm_store_open(CACHE, true, &store)) return false;
    const bool refused = !write_a_lot(store) && strstr(bsm_store_error(), "too large");
    return refused && write_winners(rank); // which would wait in vain if `store` had kept its lock
}

static void running_out_of_room_loses_nothing_committed(void **state) {
    (void)state;
    make_cache(CACHE);
    assert_int_equal(race(1, run_out_of_room), 1);
    assert_int_equal(count_winners(CACHE), 1 + ROUNDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(odd_names_are_only_names),
        STORE_TEST(what_cannot_be_a_cache_is_named),
        STORE_TEST(the_default_path_follows_the_environment),
        STORE_TEST(a_text_file_is_left_alone),
        STORE_TEST(another_programs_database_is_left_alone),
        STORE_TEST(a_newer_cache_is_left_alone),
        STORE_TEST(a_truncated_cache_is_left_alone),
        STORE_TEST(a_files_own_sql_never_runs),
        STORE_TEST(an_empty_file_is_a_new_cache_to_a_writer),
        STORE_TEST(writers_race_to_create_one_file),
        STORE_TEST(writers_and_readers_share_one_file),
        STORE_TEST(a_read_only_folder_serves_readers),
        STORE_TEST(a_killed_writer_loses_nothing_committed),
        STORE_TEST(a_store_goes_on_with_the_file_that_replaced_its_own),
        STORE_TEST(a_replaced_files_holder_leaves_the_new_journal_to_do_its_work),
        STORE_TEST(running_out_of_room_loses_nothing_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
