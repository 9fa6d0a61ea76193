// Packed weights for a workload. The harness packs them by itself, so no kernel under test has a part in its inputs.
#ifndef BSM_HARNESS_PACKING_H
#define BSM_HARNESS_PACKING_H

#include "workload.h"

bsm_status bsm_pack_weights(const bsm_workload *w, const bsm_weights *from, const bsm_array *to);

// Gives each set of a GEMM its packed B. Those of set 0 stay in w->weights, unpacked, for the reference.
bsm_status bsm_make_packed_b(bsm_workload *w);

#endif
