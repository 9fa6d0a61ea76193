// What the driver asks of the machine. The driver's lock lets one launch run at a time.
#ifndef BSM_EMULATOR_LAUNCH_H
#define BSM_EMULATOR_LAUNCH_H

#include "kernel/instructions.h"

#include <cuda.h>

namespace emulator {

constexpr u32 MAX_THREADS = 1024, MAX_CLUSTER = 8, MAX_PARAMETER_BYTES = 4096;
constexpr u32 MAX_SHARED_BYTES = 232448, RESERVED_SHARED_BYTES = 1024, REGISTERS_PER_SM = 65536;

struct Launch {
    const char *name;
    const Entry *entry;
    u32 blocks, threads, cluster_size, shared_bytes;
    bool dependent;   // It may start before the previous kernel has ended,
    bool early_reads; // and may read global memory even then.
    u64 seed;
    alignas(128) u8 parameter[MAX_PARAMETER_BYTES];
};

// Describes a fault on standard error.
CUresult run(const Launch &launch);

// What the driver keeps in a CUtensorMap.
struct TensorMap {
    static constexpr u64 MAGIC = 0x70616d726f736e65;
    u64 magic;
    u8 *base;
    u32 rank, element_bytes, swizzle_bytes; // No swizzle is one of 16 bytes.
    u32 box[3];
    u64 size[3], stride[3];
};

} // namespace emulator

#endif
