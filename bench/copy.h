// The peer of a conversion: a plain copy that reads and writes as many bytes in all.
#ifndef BSM_COPY_H
#define BSM_COPY_H

#include "harness/race.h"

// Enters it into a race that already has its workload. The caller frees `memory`, if set, once the race is cleared.
bsm_status bsm_enter_copy(bsm_race *race, CUdeviceptr *memory);

#endif
