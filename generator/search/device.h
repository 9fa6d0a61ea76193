// What the generator needs to know about a GPU.
#ifndef BSM_DEVICE_H
#define BSM_DEVICE_H

#include "base/status.h"

typedef struct {
    char card[96]; // the kind of card, such as "NVIDIA H200 (132 SMs)"; empty for a bare architecture
    char arch[16]; // NVRTC's target, such as "sm_90a"
    int sm_count;
    int shared_bytes; // the most that one block may have
    int64_t l2_bytes;
    double clock_ghz;
    double memory_bytes_per_us; // at the pins
} bsm_device;

// The usual card of an architecture, for work with no GPU at hand.
bsm_status bsm_device_of_arch(const char *arch, bsm_device *device);

int bsm_capability_of(const bsm_device *device); // such as 89

#endif
