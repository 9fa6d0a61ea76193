// The fitted constants of Hopper's cost model. Only the fitting tool writes to them.
#ifndef BSM_SM90_FIT_H
#define BSM_SM90_FIT_H

typedef struct {
#define FIT(name, value) double name;
#include "sm90/fit.inc"
#undef FIT
} bsm_sm90_constants;

extern bsm_sm90_constants bsm_sm90_fit;
#define FITTED(name) bsm_sm90_fit.name

#endif
