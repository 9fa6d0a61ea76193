// Tensor memory and the MMAs that sum in it, on Blackwell's data-centre cards. An address there has a lane in its high
// half and a column in its low one. Each of the 128 lanes has 512 columns of 32 bits.
#include "arch/sm90.cuh"

#ifndef BSM_ARCH_SM100_CUH
#define BSM_ARCH_SM100_CUH

// ---- A whole warp calls these.

// Waits until the columns are free, and writes their address to shared memory. A block does this once.
DEVICE void allocate_tensor_memory(u32 address_at, u32 columns) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
                 :
                 : "r"(address_at), "r"(columns)
                 : "memory");
}

DEVICE void free_tensor_memory(u32 address, u32 columns) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns) : "memory");
}

// Eight columns of 32 lanes. Warp w can reach only those from 32 (w % 4) on.
DEVICE void load_tensor_memory(float (&v)[8], u32 from) {
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                 "tcgen05.wait::ld.sync.aligned;"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]), "=f"(v[4]), "=f"(v[5]), "=f"(v[6]), "=f"(v[7])
                 : "r"(from)
                 : "memory");
}

// ---- These order tensor memory's instructions round a barrier.

DEVICE void tensor_fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
DEVICE void tensor_fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// ---- One thread starts these. An MMA waits for its earlier copies, and for its MMAs of that shape into the same sums.
// Only a fence is promised to keep a copy behind an MMA.

// 32 rows of 16 bytes go to four columns, once in each quarter of the lanes.
DEVICE void copy_to_tensor_memory(u32 to, u64 from) {
    asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(from) : "memory");
}

// Over 32 bytes of K, which have this many scales: one for FP8, two for MXFP4 and four for NVFP4.
template <int SCALES>
DEVICE void tensor_mma(u32 sums, u64 rows, u64 columns, u32 instruction, u32 row_scales, u32 column_scales,
                       bool accumulate) {
#define MMA(kind, count)                                                                                               \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %6, 0;"                                                                \
                 "tcgen05.mma.cta_group::1.kind::" kind ".block_scale.scale_vec::" count                               \
                 " [%0], %1, %2, %3, [%4], [%5], p;}"                                                                  \
                 :                                                                                                     \
                 : "r"(sums), "l"(rows), "l"(columns), "r"(instruction), "r"(row_scales), "r"(column_scales),          \
                   "r"(int(accumulate))                                                                                \
                 : "memory")
    if constexpr (SCALES == 1) MMA("mxf8f6f4", "1X");
    if constexpr (SCALES == 2) MMA("mxf4", "2X");
    if constexpr (SCALES == 4) MMA("mxf4nvf4", "4X");
#undef MMA
}

// Arrives once all that this thread has started is done.
DEVICE void tensor_commit(u32 barrier) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier)
                 : "memory");
}

#endif
