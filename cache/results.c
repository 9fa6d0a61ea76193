// Winners, measurements and failures.
#include "results.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

static const struct {
    const char *noun;
    const char *select;
    const char *tie_break;
    const char *replace;
    const char *remove_contradiction; // may be NULL
} tables[] = {
    [BSM_WINNERS] =
        {
            .noun = "winner",
            .select = "SELECT " TIMED_COLUMNS ", '', '' FROM winners",
            .tie_break = "",
            .replace = "REPLACE INTO winners" TIMED_VALUES,
        },
    [BSM_MEASUREMENTS] =
        {
            .noun = "measurement",
            .select = "SELECT " TIMED_COLUMNS ", '', '' FROM measurements",
            .tie_break = ", time_us, config",
            .replace = "REPLACE INTO measurements" TIMED_VALUES,
            .remove_contradiction = "DELETE FROM failures WHERE " SAME_PROBLEM " AND card IN (?3, '') AND config = ?5",
        },
    [BSM_FAILURES] =
        {
            .noun = "failure",
            .select = "SELECT " SHARED_COLUMNS ", 0, 0, 0, stage, reason FROM failures",
            .tie_break = ", config",
            .replace = "REPLACE INTO failures" FAILED_VALUES,
            .remove_contradiction = "DELETE FROM measurements WHERE " SAME_PROBLEM " AND card = ?3 AND config = ?5",
        },
};

const char *bsm_result_noun(bsm_result_table table) { return tables[table].noun; }

static bool is_empty(const char *text) { return !text || !text[0]; }

const char *bsm_result_flaw(bsm_result_table table, const bsm_result *result) {
    if (is_empty(result->problem)) return "it names no problem";
    if (is_empty(result->arch)) return "it names no architecture";
    if (is_empty(result->config)) return "it names no config";
    if (result->m < 0) return "its M is negative";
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
                [STAGE] = bsm_sql_text(result->stage),
                [REASON] = bsm_sql_text(result->reason),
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
    return bsm_sql_write(store, statements, tables[table].remove_contradiction ? 2 : 1);
}

bool bsm_store_drop_winner(bsm_store *store, const bsm_result *result) {
    const bsm_statement drop = bsm_statement_about(result, "DELETE FROM winners WHERE " SAME_PROBLEM " AND card = ?3");
    return bsm_sql_write(store, &drop, 1);
}

typedef struct {
    bsm_result_table table;
    bsm_result_visitor *visitor;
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
        .stage = bsm_sql_text_at(row, STAGE),
        .reason = bsm_sql_text_at(row, REASON),
    };
    if (bsm_result_flaw(visit->table, &result)) return SQLITE_CORRUPT; // we never wrote this row
    visit->visitor(visit->context, &result);
    return SQLITE_OK;
}

bool bsm_store_visit(bsm_store *store, bsm_result_table table, bsm_result_filter filter, bsm_result_visitor *visitor,
                     void *context) {
    // Unused conditions are left out, since "?1 IS NULL OR problem = ?1" would scan the whole table.
    char sql[512];
    snprintf(sql, sizeof sql, "%s WHERE 1%s%s%s%s ORDER BY problem, arch, card, m%s", tables[table].select,
             filter.problem ? " AND problem = ?1" : "", filter.arch ? " AND arch = ?2" : "",
             filter.card ? " AND card = ?3" : "", filter.m >= 0 ? " AND m = ?4" : "", tables[table].tie_break);

    const bsm_result wanted = {.problem = filter.problem, .arch = filter.arch, .card = filter.card, .m = filter.m};
    result_visit visit = {.table = table, .visitor = visitor, .context = context};
    bsm_statement query = bsm_statement_about(&wanted, sql);
    query.read_row = visit_row;
    query.context = &visit;
    return bsm_sql_run(store, &query);
}
