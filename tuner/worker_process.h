// The tuner's hold on its worker: it starts one when needed, and replaces one that faults, hangs or dies.
#ifndef BSM_WORKER_PROCESS_H
#define BSM_WORKER_PROCESS_H

#include "helper.h"
#include "protocol.h"

// How often a step is tried again after trouble from outside, before the problem is given up.
enum { BSM_SETBACKS_MAX = 4 };

// Set `ordinal`, and leave the rest zero. Its process ends with bsm_helper_stop().
typedef struct {
    int ordinal;
    bsm_device device;
    bsm_helper process;
    bsm_question problem; // repeated to each new worker
    bool knows_problem;
    bool expects_many; // problems
} bsm_worker;

// The worker hears of the problem with the next question.
void bsm_worker_set_problem(bsm_worker *worker, const bsm_problem *problem, bool timed, bsm_method method);

// Starts a worker if there is none, and tells it the problem if it does not know it.
bsm_status bsm_worker_get_ready(bsm_worker *worker);

// Fails only if no worker could be got ready. What became of the question is in the reply.
bsm_status bsm_worker_ask_once(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                               bsm_reply *reply);

// Asks about a candidate. A failure in the reply is the kernel's own: the worker refused it, or the failure came again
// in a fresh worker. Trouble from outside that persists fails the call.
bsm_status bsm_worker_ask(bsm_worker *worker, const bsm_question *request, const void *cubin, double seconds,
                          bsm_reply *reply);

#endif
