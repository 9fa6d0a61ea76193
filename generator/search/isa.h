// The instruction sets to which a portable kernel may keep. With an older one, a newer card runs the older one's
// source.
#ifndef BSM_ISA_H
#define BSM_ISA_H

#include "search/config.h"
#include "search/device.h"

// They differ in FP8. sm89 has conversions and an mma.sync for it, and sm80 neither. sm90 has the conversions only:
// ptxas accepts the MMA there and on sm_100a, but makes it of 16-bit ones, with many more registers than we need.
enum { BSM_ISA_SM80, BSM_ISA_SM89, BSM_ISA_SM90, BSM_ISA_COUNT };
extern const char *const bsm_isa_names[BSM_ISA_COUNT];

#define BSM_ISA_PARAM(slot)                                                                                            \
    { "isa", "whose instructions to use for FP8", (slot), 1, 0, BSM_ISA_SM90, bsm_isa_names }

int bsm_own_isa(const bsm_device *device);

// One that is left open becomes the device's own.
bsm_status bsm_settle_isa(int *isa, const bsm_device *device);

// The part of a prelude that replaces the instructions that `isa` lacks.
void bsm_write_isa(int isa, bsm_buffer *source);

// Whether the device has faster families for every problem, so that its levels hold no portable one.
bool bsm_has_own_families(const bsm_device *device);
bool bsm_needs_portable_families(const bsm_device *device);

#endif
