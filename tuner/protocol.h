// What the tuner and its worker say to each other. Both are one executable, so structs travel as they are.
#ifndef BSM_PROTOCOL_H
#define BSM_PROTOCOL_H

#include "harness/race.h"

typedef enum {
    BSM_ASK_OPEN,    // the GPU `ordinal`
    BSM_ASK_PROBLEM, // make `problem`'s operands and references, with timing sets if `rounds` is not 0
    BSM_ASK_TRY,     // check `config`, then time it for `rounds`
    BSM_ASK_ENTER,   // check `config`, then add it to the next race
    BSM_ASK_RACE,    // run that race for `rounds`
} bsm_question_kind;

// A question about a config is followed by the bytes of its cubin.
typedef struct {
    bsm_question_kind kind;
    int ordinal, rounds;
    bsm_method method;   // of a problem
    bool is_one_of_many; // of a problem: so many follow that the harness's kernels are worth compiling ahead
    int graph_us; // 0 gives graphs their full length. Otherwise the race is brief, and its graphs stop near this one.
    bsm_problem problem;
    bsm_line config;
    bsm_cubin_key key;
    size_t cubin_bytes;
} bsm_question;

typedef struct {
    bsm_status status;
    char stage[16];    // of a failure: load, check or fault from the worker; hang or crash from the tuner
    bool from_outside; // the failure says nothing about the kernel: the worker was stopped, killed or short of memory
    char message[BSM_MESSAGE_MAX];
    bsm_device device;
    bsm_timing timings[BSM_CONTENDERS_MAX];
    int entrants;    // in the next race
    double slowdown; // of the card during a trial, against the problem's first
} bsm_reply;

// False if the other side is gone, or if `*seconds_left` runs out first. NULL waits for ever. Time for which this
// process is stopped or suspended is not counted.
bool bsm_send(int socket, const void *data, size_t bytes, double *seconds_left);
bool bsm_receive(int socket, void *data, size_t bytes, double *seconds_left);

#endif
