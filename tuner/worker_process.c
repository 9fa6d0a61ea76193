#include "worker_process.h"

#include "tune.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const double START_SECONDS = 120, REFERENCE_FLOPS_PER_SECOND = 1e11; // both generous

// Returns how it ended. A worker that has died already keeps its own cause.
static int end_worker(bsm_worker *worker) {
    int ending = 0;
    kill(worker->pid, SIGKILL);
    while (waitpid(worker->pid, &ending, 0) < 0 && errno == EINTR) continue;
    close(worker->socket);
    worker->pid = 0;
    worker->knows_problem = false;
    return ending;
}

void bsm_worker_stop(bsm_worker *worker) {
    if (!worker->pid) return;
    // It leaves by itself at the end of its input, which lets a memory checker finish its report.
    char nothing = 0;
    shutdown(worker->socket, SHUT_WR);
    bsm_receive(worker->socket, &nothing, 1, bsm_seconds() + 10);
    end_worker(worker);
}

static void exchange(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                     bsm_reply *reply) {
    const double deadline = bsm_seconds() + seconds;
    if (bsm_send(worker->socket, request, sizeof *request, deadline) &&
        bsm_send(worker->socket, cubin, request->cubin_bytes, deadline) &&
        bsm_receive(worker->socket, reply, sizeof *reply, deadline)) {
        if (reply->status != BSM_OK && strcmp(reply->stage, "fault") == 0) end_worker(worker);
        return;
    }
    const bool late = bsm_seconds() >= deadline;
    const int ending = end_worker(worker);
    *reply = (bsm_reply){.status = BSM_ERROR_CUDA};
    snprintf(reply->stage, sizeof reply->stage, "%s", late ? "hang" : "crash");
    if (late)
        snprintf(reply->message, sizeof reply->message, "the worker gave no answer within %.3g s", seconds);
    else if (WIFSIGNALED(ending))
        snprintf(reply->message, sizeof reply->message, "the worker died: %s", strsignal(WTERMSIG(ending)));
    else
        snprintf(reply->message, sizeof reply->message, "the worker exited with status %d", WEXITSTATUS(ending));
}

// Not fork: the child of a process that has used CUDA cannot.
static bsm_status spawn(bsm_worker *worker) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return BSM_FAIL(BSM_ERROR_MEMORY, "cannot make a socket for the worker: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], BSM_WORKER_SOCKET);
    char *arguments[] = {"blocksmith", BSM_WORKER_COMMAND, NULL};
    const int error = posix_spawn(&worker->pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    worker->socket = ends[0];
    if (!error) return BSM_OK;
    close(ends[0]);
    worker->pid = 0;
    return BSM_FAIL(BSM_ERROR_MEMORY, "cannot start the worker: %s", strerror(error));
}

static bsm_status insist(bsm_worker *worker, const bsm_question *request, double seconds) {
    bsm_reply reply;
    exchange(worker, request, NULL, seconds, &reply);
    if (reply.status != BSM_OK) return BSM_FAIL(reply.status, "%s", reply.message);
    worker->device = reply.device;
    return BSM_OK;
}

bsm_status bsm_worker_start(bsm_worker *worker) {
    BSM_TRY(spawn(worker));
    return insist(worker, &(bsm_question){.kind = BSM_ASK_OPEN, .ordinal = worker->ordinal}, START_SECONDS);
}

void bsm_worker_set_problem(bsm_worker *worker, const bsm_problem *problem, bool timed) {
    worker->problem = (bsm_question){.kind = BSM_ASK_PROBLEM, .problem = *problem, .rounds = timed};
    worker->knows_problem = false;
}

bsm_status bsm_worker_get_ready(bsm_worker *worker) {
    if (!worker->pid) BSM_TRY(bsm_worker_start(worker));
    if (worker->knows_problem) return BSM_OK;
    const double seconds = START_SECONDS + bsm_problem_flops(&worker->problem.problem) / REFERENCE_FLOPS_PER_SECOND;
    BSM_TRY(insist(worker, &worker->problem, seconds));
    worker->knows_problem = true;
    return BSM_OK;
}

bsm_status bsm_worker_ask(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                          bsm_reply *reply) {
    BSM_TRY(bsm_worker_get_ready(worker));
    exchange(worker, request, cubin, seconds, reply);
    return BSM_OK;
}
