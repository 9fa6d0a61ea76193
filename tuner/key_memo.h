// The cubin keys of kernels, remembered. A model's searches ask for the same thousand keys some forty thousand times,
// and emitting a whole source takes ten times as long as writing its prelude.
#ifndef BSM_KEY_MEMO_H
#define BSM_KEY_MEMO_H

#include "lookup.h"

// As bsm_kernel_key(). Any thread may call it.
bsm_status bsm_memoized_key(const bsm_kernel *kernel, bsm_cubin_key *key);

#endif
