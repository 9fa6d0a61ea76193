// What the tuner and its worker say to each other. Both are one executable, so structs travel as they are.
#ifndef BSM_PROTOCOL_H
#define BSM_PROTOCOL_H

#include "harness/race.h"

enum { BSM_WORKER_SOCKET = 3 };

typedef enum {
    BSM_ASK_OPEN,    // the GPU `ordinal`
    BSM_ASK_PROBLEM, // make `problem`'s operands and references, with timing sets if `rounds` is not 0
    BSM_ASK_TRY,     // check `config`, then time it beside the pacer for `rounds`
    BSM_ASK_ENTER,   // check `config`, then add it to the next race
    BSM_ASK_RACE,    // run that race for `rounds`
} bsm_question_kind;

// A config's request is followed by the bytes of its cubin.
typedef struct {
    bsm_question_kind kind;
    int ordinal, rounds;
    int graph_us; // 0 keeps to the method. Otherwise graphs stop near this length, and a trial may end after a round.
    bsm_problem problem;
    bsm_line config;
    bsm_cubin_key key;
    size_t cubin_bytes;
} bsm_question;

typedef struct {
    bsm_status status;
    char stage[16]; // of a failure: load, check or fault from the worker; hang or crash from the tuner
    char message[BSM_MESSAGE_MAX];
    bsm_device device;
    bsm_timing timings[BSM_CONTENDERS_MAX];
    double slowdown; // of a tried config's pacer since it was first timed
} bsm_reply;

// False if the other side is gone, or if `deadline` on the clock of bsm_seconds() passes first. 0 is no deadline.
bool bsm_send(int socket, const void *data, size_t bytes, double deadline);
bool bsm_receive(int socket, void *data, size_t bytes, double deadline);

#endif
