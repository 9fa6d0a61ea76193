#include "worker_process.h"

#include "base/numbers.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

static const double START_SECONDS = 120, REFERENCE_FLOPS_PER_SECOND = 1e11; // both generous

static int end_worker(bsm_worker *worker) {
    worker->knows_problem = false;
    return bsm_helper_kill(&worker->process);
}

// Whether the worker has been stopped or continued since this was last asked.
static bool has_been_stopped(const bsm_worker *worker) {
    siginfo_t change = {0};
    return waitid(P_PID, (id_t)worker->process.pid, &change, WSTOPPED | WCONTINUED | WNOHANG) == 0 &&
           change.si_pid != 0;
}

// Any other signal was sent by someone else, such as the OOM killer, a scheduler or a user.
static bool is_raised_by_a_bug(int signal_number) {
    static const int signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    for (int i = 0; i < BSM_COUNT(signals); i++)
        if (signal_number == signals[i]) return true;
    return false;
}

static void give_up_on_worker(bsm_worker *worker, bool late, double seconds, bsm_reply *reply) {
    const bool stopped = late && has_been_stopped(worker);
    const int ending = end_worker(worker);
    *reply = (bsm_reply){.status = BSM_ERROR_CUDA};
    reply->from_outside = late ? stopped : WIFSIGNALED(ending) && !is_raised_by_a_bug(WTERMSIG(ending));
    snprintf(reply->stage, sizeof reply->stage, "%s", late ? "hang" : "crash");
    if (stopped)
        snprintf(reply->message, sizeof reply->message, "the worker was stopped");
    else if (late)
        snprintf(reply->message, sizeof reply->message, "the worker gave no answer within %.3g s", seconds);
    else
        snprintf(reply->message, sizeof reply->message, "the worker %s", bsm_ending_text(ending).text);
}

// A sound worker found the result wrong, or no room for the kernel on this card. A second try would settle nothing: a
// kernel that is wrong only now and then has a race, and must never win.
static bool is_refusal(const bsm_reply *reply) {
    return reply->status == BSM_ERROR_UNSUPPORTED && strcmp(reply->stage, "fault") != 0;
}

static void exchange(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                     bsm_reply *reply) {
    double left = seconds;
    if (!bsm_send(worker->process.socket, request, sizeof *request, &left) ||
        !bsm_send(worker->process.socket, cubin, request->cubin_bytes, &left) ||
        !bsm_receive(worker->process.socket, reply, sizeof *reply, &left)) {
        give_up_on_worker(worker, left <= 0, seconds, reply);
        return;
    }
    (void)has_been_stopped(worker); // a stop that did no harm must not excuse a later hang
    if (reply->status == BSM_OK) return;
    // A kernel that gave a wrong result may also have written over the inputs or the reference.
    if (strcmp(reply->stage, "check") == 0) worker->knows_problem = false;
    if (!is_refusal(reply)) end_worker(worker);
}

void bsm_worker_set_problem(bsm_worker *worker, const bsm_problem *problem, bool timed, bsm_method method) {
    worker->problem = (bsm_question){.kind = BSM_ASK_PROBLEM,
                                     .problem = *problem,
                                     .rounds = timed,
                                     .method = method,
                                     .is_one_of_many = worker->expects_many};
    worker->knows_problem = false;
}

// Starts a worker if there is none, and tells it the problem if there is one.
static bsm_status try_to_get_ready(bsm_worker *worker, bsm_reply *reply) {
    *reply = (bsm_reply){0};
    if (!worker->process.pid) {
        BSM_TRY(bsm_helper_start(BSM_WORKER_COMMAND, &worker->process));
        exchange(worker, &(bsm_question){.kind = BSM_ASK_OPEN, .ordinal = worker->ordinal}, NULL, START_SECONDS, reply);
        if (reply->status != BSM_OK) return BSM_OK;
        worker->device = reply->device;
    }
    if (worker->knows_problem || worker->problem.kind != BSM_ASK_PROBLEM) return BSM_OK;
    const double seconds = START_SECONDS + bsm_problem_flops(&worker->problem.problem) / REFERENCE_FLOPS_PER_SECOND;
    exchange(worker, &worker->problem, NULL, seconds, reply);
    worker->knows_problem = reply->status == BSM_OK;
    return BSM_OK;
}

bsm_status bsm_worker_get_ready(bsm_worker *worker) {
    for (int setbacks = 0;; setbacks++) {
        bsm_reply reply;
        BSM_TRY(try_to_get_ready(worker, &reply));
        if (reply.status == BSM_OK) return BSM_OK;
        const bool was_interrupted = reply.from_outside && strcmp(reply.stage, "fault") != 0;
        if (!was_interrupted || setbacks == BSM_SETBACKS_MAX) return BSM_FAIL(reply.status, "%s", reply.message);
    }
}

bsm_status bsm_worker_ask_once(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                               bsm_reply *reply) {
    BSM_TRY(bsm_worker_get_ready(worker));
    exchange(worker, request, cubin, seconds, reply);
    return BSM_OK;
}

bsm_status bsm_worker_ask(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                          bsm_reply *reply) {
    for (int failures = 0, setbacks = 0;;) {
        BSM_TRY(bsm_worker_ask_once(worker, request, cubin, seconds, reply));
        if (reply->status == BSM_OK || is_refusal(reply)) return BSM_OK;
        if (!reply->from_outside && ++failures == 2) return BSM_OK;
        if (reply->from_outside && setbacks++ == BSM_SETBACKS_MAX)
            return BSM_FAIL(reply->status, "%d workers in a row were lost through no fault of the kernel: %s", setbacks,
                            reply->message);
    }
}
