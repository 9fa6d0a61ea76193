#include "tune.h"

#include "base/numbers.h"
#include "heats.h"
#include "key_memo.h"
#include "stored.h"
#include "waves.h"
#include "worker_process.h"

#include <stdio.h>
#include <stdlib.h>

struct bsm_tuner {
    bsm_tuner_options options;
    bsm_device device;
    bsm_compile_pool *pool;
    bsm_worker worker;

    bsm_assignment assignment; // the present one
    double started;
    int tried;
    bool cut_short;
};

enum { TRIAL_GRAPH_US = 200, PROBLEMS_FORESEEN = 6, MANY_PROBLEMS = 48 };

static const double SHARE_BEFORE_FINALS = 0.7; // of a time limit

bsm_status bsm_tuner_open(const bsm_tuner_options *options, bsm_tuner **tuner) {
    bsm_tuner *t = calloc(1, sizeof *t);
    *tuner = NULL;
    if (!t) return BSM_OUT_OF_MEMORY();
    t->options = *options;
    t->worker.ordinal = options->device;
    bsm_status status =
        options->arch ? bsm_device_of_arch(options->arch, &t->device) : bsm_worker_get_ready(&t->worker);
    if (!options->arch) t->device = t->worker.device;
    if (status == BSM_OK) status = bsm_pool_open(options->store, options->jobs, &t->pool);
    if (status == BSM_OK)
        *tuner = t;
    else
        bsm_tuner_close(t);
    return status;
}

void bsm_tuner_close(bsm_tuner *tuner) {
    if (!tuner) return;
    bsm_helper_stop(&tuner->worker.process);
    bsm_pool_close(tuner->pool);
    free(tuner);
}

const bsm_device *bsm_tuner_device(const bsm_tuner *tuner) { return &tuner->device; }

// ---- One candidate

static bsm_status reject(const bsm_tuner *t, const bsm_entries *entries, bsm_entry *entry, const char *stage,
                         const char *reason) {
    if (t->options.failed) t->options.failed(t->options.context, entry->config.text, stage, reason);
    return bsm_record_failure(entries, entry, stage, reason);
}

static bsm_status order(const bsm_tuner *t, bsm_entry *entry) {
    return entry->build ? BSM_OK : bsm_pool_order(t->pool, &entry->kernel, entry->key, &entry->build);
}

static double seconds_for(const bsm_tuner *t, const bsm_entry *entry) {
    return t->options.deadline_s > 0 ? t->options.deadline_s : 10 + 1000 * entry->kernel.estimate_us / 1e6;
}

// Compiles the entry and, if there is a GPU, sends it to the worker. The entry ends up passed or failed.
static bsm_status submit(bsm_tuner *t, const bsm_entries *entries, bsm_entry *entry, bsm_question request,
                         bsm_reply *reply) {
    const bsm_cubin *cubin = NULL;
    *reply = (bsm_reply){0};
    BSM_TRY(order(t, entry));
    const bsm_status built = bsm_pool_wait(t->pool, entry->build, &cubin);
    if (built == BSM_ERROR_COMPILE) {
        snprintf(reply->message, sizeof reply->message, "%s", bsm_last_error());
        return reject(t, entries, entry, "compile", reply->message);
    }
    BSM_TRY(built);

    request.config = entry->config;
    request.key = entry->key;
    request.cubin_bytes = cubin->bytes;
    if (!t->options.arch) BSM_TRY(bsm_worker_ask(&t->worker, &request, cubin->image, seconds_for(t, entry), reply));
    if (reply->status != BSM_OK) return reject(t, entries, entry, reply->stage, reply->message);
    if (request.rounds > 0) {
        if (reply->timings[0].rounds == 0) return BSM_FAIL(BSM_ERROR_CUDA, "the card's timer gave no positive time");
        entry->timing = reply->timings[0];
        entry->rank_us = entry->timing.time_us / reply->slowdown;
    }
    entry->state = BSM_PASSED;
    return BSM_OK;
}

// ---- The first trials

static bool has_used(const bsm_tuner *t, double share) {
    return t->assignment.seconds > 0 && bsm_seconds() - t->started > share * t->assignment.seconds;
}

// Every run gets one candidate further, and none ends before one has passed.
static bool must_stop(bsm_tuner *t, const bsm_entries *entries) {
    if (t->tried == 0 || !has_used(t, SHARE_BEFORE_FINALS)) return false;
    for (int i = 0; i < entries->count; i++) t->cut_short |= entries->all[i].state == BSM_PASSED;
    return t->cut_short;
}

static bsm_status try_one(bsm_tuner *t, const bsm_entries *entries, bsm_entry *entry) {
    const bool is_brief = t->assignment.effort == BSM_TIME_PROMISING;
    const int rounds = t->assignment.effort == BSM_CHECK_ALL ? 0 : is_brief || bsm_is_long(&entries->problem) ? 1 : 3;
    if (!t->options.arch) BSM_TRY(bsm_worker_get_ready(&t->worker)); // while the first kernels compile
    t->tried++;
    const int graph_us = is_brief ? TRIAL_GRAPH_US : 0;
    bsm_reply reply;
    return submit(t, entries, entry, (bsm_question){BSM_ASK_TRY, .rounds = rounds, .graph_us = graph_us}, &reply);
}

static void show_progress(const bsm_tuner *t, int done, int total) {
    if (t->options.progress) t->options.progress(t->options.context, BSM_MIN(done, total), total);
}

static bsm_status try_all(bsm_tuner *t, const bsm_entries *entries) {
    for (int i = 0; i < entries->count; i++)
        if (entries->all[i].state == BSM_UNTRIED) BSM_TRY(order(t, &entries->all[i]));
    for (int i = 0; i < entries->count; i++) {
        bsm_entry *entry = &entries->all[i];
        if (entry->state == BSM_UNTRIED) {
            if (must_stop(t, entries)) break;
            BSM_TRY(try_one(t, entries, entry));
            BSM_TRY(bsm_record_measurements(entries, &entry, 1));
        }
        show_progress(t, i + 1, entries->count);
    }
    return BSM_OK;
}

// A pruned search considers the best estimates, and goes on as far as the best of each main loop.
static bsm_space within_reach(bsm_space space) {
    while (space.count > BSM_SEARCH_REACH &&
           !bsm_has_new_mainloop(&space.kernels[space.count - 1], space.kernels, space.count - 1))
        space.count--;
    return space;
}

static bsm_status foresee_scouts(const bsm_tuner *t, bsm_space space) {
    int scouts[BSM_SCOUTS];
    for (int i = 0, count = bsm_choose_scouts(&space, scouts); i < count; i++) {
        bsm_cubin_key key;
        BSM_TRY(bsm_memoized_key(&space.kernels[scouts[i]], &key));
        BSM_TRY(bsm_pool_foresee(t->pool, &space.kernels[scouts[i]], key));
    }
    return BSM_OK;
}

// Looks further ahead with each problem, so that the cores still have work while the GPU is on the long ones. What is
// wrong with a later problem is reported in its own turn.
static bsm_status compile_ahead(const bsm_tuner *t) {
    bsm_outlook *outlook = t->assignment.outlook;
    bsm_status status = BSM_OK;
    for (int i = 0; status == BSM_OK && outlook && outlook->next < outlook->end && i < PROBLEMS_FORESEEN; i++) {
        bsm_space space = {0};
        if (outlook->list_candidates(outlook->context, outlook->next++, &t->device, &space) == BSM_OK)
            status = foresee_scouts(t, within_reach(space));
        bsm_space_free(&space);
    }
    return status;
}

// A brief trial takes less time than a commit, so a wave's times are committed together.
static bsm_status try_wave(bsm_tuner *t, const bsm_entries *entries, const bsm_wave *wave) {
    for (int i = 0; i < wave->count; i++) BSM_TRY(order(t, wave->members[i]));
    if (t->tried == 0) BSM_TRY(compile_ahead(t));
    for (int i = 0; i < wave->count && !must_stop(t, entries); i++) {
        BSM_TRY(try_one(t, entries, wave->members[i]));
        show_progress(t, t->tried, BSM_MIN(entries->count, BSM_SEARCH_QUOTA));
    }
    return bsm_record_measurements(entries, wave->members, wave->count);
}

static bsm_status try_the_promising(bsm_tuner *t, bsm_entries *entries) {
    bsm_space space = *t->assignment.space;
    space.count = entries->listed;
    for (;;) {
        for (int i = 0; i < entries->count; i++) entries->all[i].is_built = bsm_pool_has(t->pool, entries->all[i].key);
        const bsm_wave wave = bsm_next_wave(entries, &space);
        if (wave.count == 0) break;
        if (must_stop(t, entries)) return BSM_OK;
        BSM_TRY(try_wave(t, entries, &wave));
    }
    bsm_wave variations = {0};
    if (t->assignment.may_vary) BSM_TRY(bsm_last_wave(entries, &variations));
    return variations.count > 0 ? try_wave(t, entries, &variations) : BSM_OK;
}

// ---- The finals

// Entrants are checked again, so a winner is never taken on an earlier run's word. If one fails, or a fresh worker has
// lost those before it, the race does not start and `finished` stays false.
static bsm_status try_heat(bsm_tuner *t, const bsm_entries *entries, const bsm_field *f, const bsm_heat *h,
                           bsm_reply *reply, bool *finished) {
    for (int i = 0; i < f->count; i++) BSM_TRY(order(t, f->members[i]));
    for (int i = 0; i < f->count; i++) {
        BSM_TRY(submit(t, entries, f->members[i], (bsm_question){BSM_ASK_ENTER, .graph_us = h->graph_us}, reply));
        if (f->members[i]->state != BSM_PASSED || reply->entrants != i + 1) return BSM_OK;
    }
    const bsm_question race = {.kind = BSM_ASK_RACE, .rounds = h->rounds};
    BSM_TRY(bsm_worker_ask_once(&t->worker, &race, NULL, f->count * seconds_for(t, f->members[0]), reply));
    *finished = reply->status == BSM_OK;
    return BSM_OK;
}

static bsm_status run_heat(bsm_tuner *t, const bsm_entries *entries, bsm_field *f, const bsm_heat *h,
                           bsm_reply *reply) {
    bsm_narrow(f, h, entries->incumbent);
    for (int setbacks = 0; f->count > 0;) {
        bool finished = false;
        BSM_TRY(try_heat(t, entries, f, h, reply, &finished));
        if (finished) break;
        const int entrants = f->count;
        bsm_narrow(f, h, entries->incumbent);
        if (f->count == entrants && setbacks++ == BSM_SETBACKS_MAX)
            return BSM_FAIL(BSM_ERROR_CUDA, "retiming the finalists failed %d times: %s", setbacks,
                            reply->status == BSM_OK ? "the worker was lost" : reply->message);
        bsm_worker_set_problem(&t->worker, &entries->problem, true, entries->method); // empties the race
    }
    for (int i = 0; i < f->count; i++) {
        if (reply->timings[i].rounds == 0) continue;
        f->members[i]->timing = reply->timings[i];
        f->members[i]->rank_us = reply->timings[i].time_us;
    }
    return bsm_record_measurements(entries, f->members, f->count);
}

static bsm_status run_finals(bsm_tuner *t, const bsm_entries *entries, bsm_entry **winner) {
    bsm_field f;
    BSM_TRY(bsm_first_field(entries, &f));
    bsm_reply reply = {0};
    bsm_status status = BSM_OK;
    const bool is_pruned = t->assignment.effort == BSM_TIME_PROMISING;
    const bsm_finals *finals = bsm_finals_for(&entries->problem, is_pruned);
    for (int i = 0; status == BSM_OK && i < finals->count; i++) {
        const bool late = has_used(t, 1);
        // A stored winner is replaced only after full rounds.
        if (i > 0 && (late || (is_pruned && !entries->incumbent && bsm_is_decided(reply.timings, f.count)))) break;
        status = run_heat(t, entries, &f, late ? &bsm_hasty_heat : &finals->in_order[i], &reply);
    }
    int incumbent = f.count - 1;
    while (incumbent >= 0 && f.members[incumbent] != entries->incumbent) incumbent--;
    const int best = status == BSM_OK ? bsm_pick_winner(reply.timings, f.count, incumbent) : -1;
    if (best >= 0) *winner = f.members[best];
    free(f.members);
    return status;
}

// A pruned search may have tried nothing but an unproven family, and found it wrong throughout.
static bsm_status fall_back(bsm_tuner *t, const bsm_entries *entries) {
    bsm_entry *proven = NULL;
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++) {
        if (entry->state == BSM_PASSED) return BSM_OK;
        if (!proven && !entry->kernel.config.family->is_unproven) proven = entry;
    }
    if (!proven || proven->state != BSM_UNTRIED) return BSM_OK;
    BSM_TRY(try_one(t, entries, proven));
    return bsm_record_measurements(entries, &proven, 1);
}

static bsm_status find_measured_winner(bsm_tuner *t, bsm_entries *entries, bsm_entry **winner) {
    const bool pruned = t->assignment.effort == BSM_TIME_PROMISING;
    if (pruned) BSM_TRY(bsm_entries_add_neighbours(entries));
    if (!t->options.retune) BSM_TRY(bsm_entries_resume(entries));
    BSM_TRY(pruned ? try_the_promising(t, entries) : try_all(t, entries));
    BSM_TRY(fall_back(t, entries));
    // A search that is cut short must not replace the stored winner without timing it.
    bsm_entry *incumbent = entries->incumbent;
    if (incumbent && incumbent->state == BSM_UNTRIED) {
        BSM_TRY(try_one(t, entries, incumbent));
        BSM_TRY(bsm_record_measurements(entries, &incumbent, 1));
    }
    if (!incumbent || !bsm_entries_are_settled(entries)) return run_finals(t, entries, winner);
    *winner = incumbent;
    incumbent->timing = entries->incumbent_timing;
    return BSM_OK;
}

// A current winner that this toolchain cannot compile or load still serves machines with another. It could not race, so
// only a lower time by the same method replaces it.
static bool outlasts_toolchain(const bsm_entries *entries, const bsm_entry *challenger) {
    const bsm_entry *incumbent = entries->incumbent;
    const bsm_timing stored = entries->incumbent_timing;
    if (!incumbent || !entries->incumbent_recorded) return false;
    if (incumbent->state != BSM_FAILED || incumbent->blame != BSM_BLAME_TOOLCHAIN) return false;
    return !bsm_are_comparable(challenger->timing, stored) || challenger->timing.time_us >= stored.time_us;
}

static bsm_status find_first_that_compiles(bsm_tuner *t, const bsm_entries *entries, bsm_entry **winner) {
    if (bsm_first_proven(t->assignment.space) < 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s serves only after a check on the card, so tune it there",
                        entries->all[0].kernel.config.family->name);
    for (bsm_entry *entry = entries->all; !*winner && entry < entries->all + entries->count; entry++) {
        if (entry->kernel.config.family->is_unproven) continue;
        bsm_reply reply;
        BSM_TRY(submit(t, entries, entry, (bsm_question){.kind = BSM_ASK_TRY}, &reply));
        if (entry->state == BSM_PASSED) *winner = entry;
    }
    return BSM_OK;
}

static bsm_status choose_winner(bsm_tuner *t, bsm_entries *entries, bsm_outcome *outcome) {
    const bsm_line problem = bsm_problem_text(&entries->problem);
    if (bsm_is_empty(&entries->problem))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is empty: it needs no kernel, so there is nothing to tune",
                        problem.text);
    bsm_entry *winner = NULL;
    BSM_TRY(t->options.arch ? find_first_that_compiles(t, entries, &winner)
                            : find_measured_winner(t, entries, &winner));
    if (!winner) return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "no candidate for %s passed", problem.text);
    const bool is_outlasted = outlasts_toolchain(entries, winner);
    outcome->winner = (is_outlasted ? entries->incumbent : winner)->kernel.config;
    outcome->timing = is_outlasted ? entries->incumbent_timing : winner->timing;
    outcome->kept_incumbent = is_outlasted || winner == entries->incumbent;
    if (is_outlasted) return BSM_OK;

    const bsm_cubin *cubin = NULL; // a settled winner's is rebuilt if it was lost or damaged
    BSM_TRY(order(t, winner));
    BSM_TRY(bsm_pool_wait(t->pool, winner->build, &cubin));
    return bsm_record_winner(entries, winner, cubin);
}

bsm_status bsm_tuner_run(bsm_tuner *tuner, const bsm_assignment *assignment, bsm_outcome *outcome) {
    const bool tuning = assignment->effort != BSM_CHECK_ALL;
    const int compiled_before = bsm_pool_compiled(tuner->pool);
    tuner->assignment = *assignment;
    tuner->started = bsm_seconds();
    tuner->tried = 0;
    tuner->cut_short = false;
    bsm_pool_cancel(tuner->pool);
    const bsm_problem *problem = &assignment->space->kernels[0].problem;
    const bsm_method method = bsm_method_for(problem, assignment->method);
    const bsm_outlook *outlook = assignment->outlook;
    tuner->worker.expects_many |= outlook && outlook->end - outlook->next >= MANY_PROBLEMS;
    bsm_worker_set_problem(&tuner->worker, problem, tuning, method);

    *outcome = (bsm_outcome){0};
    const bsm_space space =
        assignment->effort == BSM_TIME_PROMISING ? within_reach(*assignment->space) : *assignment->space;
    bsm_entries entries;
    bsm_status status = bsm_entries_create(tuning ? tuner->options.store : NULL, &tuner->device, &space, &entries);
    entries.method = method;
    if (status == BSM_OK) status = tuning ? choose_winner(tuner, &entries, outcome) : try_all(tuner, &entries);
    for (int i = 0; i < entries.count; i++) {
        outcome->passed += entries.all[i].state == BSM_PASSED;
        outcome->failed += entries.all[i].state == BSM_FAILED;
        outcome->resumed += entries.all[i].recorded != 0;
    }
    free(entries.all);
    outcome->cut_short = tuner->cut_short;
    outcome->compiled = bsm_pool_compiled(tuner->pool) - compiled_before;
    outcome->compiler_bytes = bsm_pool_peak_bytes(tuner->pool);
    outcome->seconds = bsm_seconds() - tuner->started;
    return status;
}
