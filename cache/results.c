// Winners, measurements and failures.
#include "results.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

const char *const bsm_method_names[] = {[BSM_BACK_TO_BACK] = "back-to-back", [BSM_SERVING] = "serving"};

// A reader cannot migrate a file of format 1, so it selects the defaults of the columns that the file lacks.
#define TIMED_SELECTION(timing) SHARED_COLUMNS ", time_us, spread_us, rounds, " timing " AS method, '', '', '', 0"
#define FAILED_SELECTION(toolchain_and_repeats)                                                                        \
    SHARED_COLUMNS ", 0, 0, 0, 'back-to-back', stage, reason, " toolchain_and_repeats

static const struct {
    const char *noun, *name;
    const char *columns, *format_1_columns;
    const char *tie_break;
    const char *replace;
    const char *remove_contradiction; // NULL for the winners
} tables[] = {
    [BSM_WINNERS] =
        {
            .noun = "winner",
            .name = "winners",
            .columns = TIMED_SELECTION("timing"),
            .format_1_columns = TIMED_SELECTION("'back-to-back'"),
            .tie_break = "",
            .replace = "REPLACE INTO winners" TIMED_VALUES,
        },
    [BSM_MEASUREMENTS] =
        {
            .noun = "measurement",
            .name = "measurements",
            .columns = TIMED_SELECTION("timing"),
            .format_1_columns = TIMED_SELECTION("'back-to-back'"),
            .tie_break = ", method = 'serving' DESC, time_us, config",
            .replace = "REPLACE INTO measurements" TIMED_VALUES,
            .remove_contradiction = "DELETE FROM failures WHERE " SAME_PROBLEM " AND card IN (?3, '') AND config = ?5",
        },
    [BSM_FAILURES] =
        {
            .noun = "failure",
            .name = "failures",
            .columns = FAILED_SELECTION("toolchain, repeats"),
            .format_1_columns = FAILED_SELECTION("'', 0"),
            .tie_break = ", config",
            .replace = "REPLACE INTO failures" FAILED_VALUES,
            .remove_contradiction = "DELETE FROM measurements WHERE " SAME_PROBLEM " AND card = ?3 AND config = ?5",
        },
};

const char *bsm_result_noun(bsm_result_table table) { return tables[table].noun; }

bsm_method bsm_method_named(const char *name) {
    bsm_method method = 0;
    while (method < BSM_METHOD_COUNT && strcmp(name, bsm_method_names[method]) != 0) method++;
    return method;
}

bsm_blame bsm_blame_for(const bsm_result *failure) {
    const char *stage = failure->stage;
    if (!strcmp(stage, "compile") || !strcmp(stage, "load")) return BSM_BLAME_TOOLCHAIN;
    const bool must_repeat = !strcmp(stage, "fault") || !strcmp(stage, "hang") || !strcmp(stage, "crash");
    return must_repeat && failure->repeats <= 0 ? BSM_BLAME_NOTHING : BSM_BLAME_KERNEL;
}

static bool is_empty(const char *text) { return !text || !text[0]; }

const char *bsm_result_flaw(bsm_result_table table, const bsm_result *result) {
    if (is_empty(result->problem)) return "it names no problem";
    if (is_empty(result->arch)) return "it names no architecture";
    if (is_empty(result->config)) return "it names no config";
    if (result->m < 0) return "its M is negative";
    if (result->method >= BSM_METHOD_COUNT) return "its timing is neither serving nor back-to-back";
    if (table == BSM_FAILURES) return is_empty(result->stage) ? "it names no stage" : NULL;

    if (is_empty(result->card)) {
        const bool unmeasured = table == BSM_WINNERS && result->time_us == 0 && result->spread_us == 0;
        return unmeasured ? NULL : "its time is from no card";
    }
    if (!isfinite(result->time_us) || result->time_us <= 0) return "its time is not positive and finite";
    if (!isfinite(result->spread_us) || result->spread_us < 0) return "its spread is negative or not finite";
    return NULL;
}

bsm_statement bsm_statement_about(const bsm_result *result, const char *sql) {
    return (bsm_statement){
        .sql = sql,
        .values =
            {
                [PROBLEM] = bsm_sql_text(result->problem),
                [ARCH] = bsm_sql_text(result->arch),
                [CARD] = bsm_sql_text(result->card),
                [M] = bsm_sql_integer(result->m),
                [CONFIG] = bsm_sql_text(result->config),
                [CUBIN_KEY] = bsm_sql_text(result->cubin_key),
                [RECORDED] = bsm_sql_integer(result->recorded),
                [TIME_US] = bsm_sql_real(result->time_us),
                [SPREAD_US] = bsm_sql_real(result->spread_us),
                [ROUNDS] = bsm_sql_integer(result->rounds),
                [TIMING] = bsm_sql_text(bsm_method_names[result->method]),
                [STAGE] = bsm_sql_text(result->stage),
                [REASON] = bsm_sql_text(result->reason),
                [TOOLCHAIN] = bsm_sql_text(result->toolchain),
                [REPEATS] = bsm_sql_integer(result->repeats),
            },
    };
}

bool bsm_store_put(bsm_store *store, bsm_result_table table, const bsm_result *result) {
    const char *flaw = bsm_result_flaw(table, result);
    if (flaw) {
        bsm_store_fail(store->path, "cannot take this %s: %s", tables[table].noun, flaw);
        return bsm_sql_abandon(store);
    }
    bsm_result dated = *result;
    dated.recorded = time(NULL);
    const bsm_statement statements[] = {
        bsm_statement_about(&dated, tables[table].replace),
        bsm_statement_about(result, tables[table].remove_contradiction),
    };
    const bool contradicts =
        table == BSM_MEASUREMENTS || (table == BSM_FAILURES && bsm_blame_for(result) == BSM_BLAME_KERNEL);
    return bsm_schema_upgrade(store) && bsm_sql_write(store, statements, contradicts ? 2 : 1);
}

bool bsm_store_drop_winner(bsm_store *store, const bsm_result *result) {
    const bsm_statement drop = bsm_statement_about(result, "DELETE FROM winners WHERE " SAME_PROBLEM " AND card = ?3");
    return bsm_sql_write(store, &drop, 1);
}

typedef struct {
    bsm_result_table table;
    bsm_result_visitor *visitor;
    bsm_winner_walker *walker; // in place of the visitor
    void *context;
} result_visit;

static int visit_row(void *context, sqlite3_stmt *row) {
    const result_visit *visit = context;
    const bsm_result result = {
        .problem = bsm_sql_text_at(row, PROBLEM),
        .arch = bsm_sql_text_at(row, ARCH),
        .card = bsm_sql_text_at(row, CARD),
        .m = sqlite3_column_int64(row, M),
        .config = bsm_sql_text_at(row, CONFIG),
        .cubin_key = bsm_sql_text_at(row, CUBIN_KEY),
        .recorded = sqlite3_column_int64(row, RECORDED),
        .time_us = sqlite3_column_double(row, TIME_US),
        .spread_us = sqlite3_column_double(row, SPREAD_US),
        .rounds = sqlite3_column_int(row, ROUNDS),
        .method = bsm_method_named(bsm_sql_text_at(row, TIMING)),
        .stage = bsm_sql_text_at(row, STAGE),
        .reason = bsm_sql_text_at(row, REASON),
        .toolchain = bsm_sql_text_at(row, TOOLCHAIN),
        .repeats = sqlite3_column_int(row, REPEATS),
    };
    if (bsm_result_flaw(visit->table, &result)) return SQLITE_CORRUPT; // we never wrote this row
    if (visit->walker) return visit->walker(visit->context, &result) ? SQLITE_OK : SQLITE_DONE;
    visit->visitor(visit->context, &result);
    return SQLITE_OK;
}

// The cards that one problem has rows for, in the table that is printf's first argument. The key has the card before M,
// so SELECT DISTINCT would read all of the problem's rows. This seeks from each card to the next.
#define FIRST_CARD "SELECT min(card) FROM %1$s WHERE problem = ?1 AND arch = ?2"
#define CARDS                                                                                                          \
    "WITH RECURSIVE cards(name) AS (" FIRST_CARD " UNION SELECT (" FIRST_CARD " AND card > name)"                      \
    " FROM cards WHERE name NOT NULL) SELECT name FROM cards WHERE name NOT NULL"

enum { SQL_BYTES = 1024 };

// `clauses` follow the word WHERE, and take the filter's values as ?1 to ?4.
static bool select_results(bsm_store *store, bsm_result_filter filter, const char *clauses, result_visit *visit) {
    bool has_methods;
    if (!bsm_schema_has_methods(store, &has_methods)) return false;
    char sql[2 * SQL_BYTES];
    snprintf(sql, sizeof sql, "SELECT %s FROM %s WHERE %s",
             has_methods ? tables[visit->table].columns : tables[visit->table].format_1_columns,
             tables[visit->table].name, clauses);
    const bsm_result wanted = {.problem = filter.problem, .arch = filter.arch, .card = filter.card, .m = filter.m};
    bsm_statement query = bsm_statement_about(&wanted, sql);
    query.read_row = visit_row;
    query.context = visit;
    return bsm_sql_run(store, &query);
}

bool bsm_store_visit(bsm_store *store, bsm_result_table table, bsm_result_filter filter, bsm_result_visitor *visitor,
                     void *context) {
    char cards[SQL_BYTES / 2] = "", clauses[SQL_BYTES];
    if (filter.card)
        snprintf(cards, sizeof cards, " AND card = ?3");
    else if (filter.problem && filter.arch && filter.m >= 0)
        snprintf(cards, sizeof cards, " AND card IN (" CARDS ")", tables[table].name);
    // Unused conditions are left out, since "?1 IS NULL OR problem = ?1" would scan the whole table.
    snprintf(clauses, sizeof clauses, "1%s%s%s%s ORDER BY problem, arch, card, m%s",
             filter.problem ? " AND problem = ?1" : "", filter.arch ? " AND arch = ?2" : "", cards,
             filter.m >= 0 ? " AND m = ?4" : "", tables[table].tie_break);
    return select_results(store, filter, clauses, &(result_visit){table, .visitor = visitor, .context = context});
}

// ---- Reading a few of a layer's winners

typedef struct {
    bsm_card_visitor *visitor;
    void *context;
} card_visit;

static int visit_card(void *context, sqlite3_stmt *row) {
    const card_visit *visit = context;
    visit->visitor(visit->context, bsm_sql_text_at(row, 0));
    return SQLITE_OK;
}

bool bsm_store_visit_cards(bsm_store *store, const char *problem, const char *arch, bsm_card_visitor *visitor,
                           void *context) {
    char sql[SQL_BYTES];
    snprintf(sql, sizeof sql, CARDS, tables[BSM_WINNERS].name);
    const bsm_statement query = {.sql = sql,
                                 .values = {bsm_sql_text(problem), bsm_sql_text(arch)},
                                 .read_row = visit_card,
                                 .context = &(card_visit){visitor, context}};
    return bsm_sql_run(store, &query);
}

bool bsm_store_walk_winners(bsm_store *store, bsm_result_filter start, bsm_direction direction,
                            bsm_winner_walker *walker, void *context) {
    const char *clauses = direction == BSM_UPWARD
                              ? "problem = ?1 AND arch = ?2 AND card = ?3 AND m >= ?4 ORDER BY m"
                              : "problem = ?1 AND arch = ?2 AND card = ?3 AND m <= ?4 ORDER BY m DESC";
    return select_results(store, start, clauses, &(result_visit){BSM_WINNERS, .walker = walker, .context = context});
}
