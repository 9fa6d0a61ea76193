// What the generator needs to know about a GPU.
#ifndef BSM_DEVICE_H
#define BSM_DEVICE_H

#include "base/status.h"

enum { BSM_RESERVED_SHARED_BYTES = 1024 }; // by the system, for each block

typedef struct {
    char card[96]; // the kind of card, such as "NVIDIA H200 (132 SMs)"; empty for a bare architecture
    char arch[16]; // such as "sm_90a". It names the architecture in the cache, and is usually NVRTC's target.
    int sm_count;
    int shared_bytes; // the most that one block may have
    int64_t l2_bytes;
    double clock_ghz;
    double memory_bytes_per_us; // at the pins
} bsm_device;

// Both take an architecture ("sm_90a", "sm_90", "9.0") or a card ("h100", "RTX 4090"), in either case.
bsm_status bsm_canonical_arch(const char *name, const char **arch);
bsm_status bsm_device_of_arch(const char *name, bsm_device *device); // its usual card, for work with no GPU

int bsm_capability_of(const bsm_device *device); // such as 89

// The instruction with which a device's tensor cores apply microscales.
typedef enum { BSM_NO_BLOCK_SCALED_MMA, BSM_TCGEN05, BSM_BLOCK_SCALED_MMA_SYNC } bsm_block_scaled_mma;
bsm_block_scaled_mma bsm_block_scaled_mma_of(const bsm_device *device);

// NVRTC's versions are written as 100 x major + minor. Before 12.4, ptxas serialises the wgmmas of our microscaled
// kernels, and lacks sm_89's FP8 MMA.
enum { BSM_OLDEST_NVRTC = 1204 };

// The oldest NVRTC that compiles every family of an architecture.
int bsm_first_nvrtc_for(const char *arch);

typedef struct {
    char name[sizeof((bsm_device){0}.arch)];
} bsm_target;

// What this NVRTC must compile for, so that the cubin runs on `arch`. If the target is not `arch` itself, only the
// portable families compile. BSM_ERROR_NO_COMPILER means that no target will do.
bsm_status bsm_target_for(const char *arch, int nvrtc_version, bsm_target *target);

#endif
