// Hopper's instructions, one function each. The wgmma itself depends on the config, so the generator writes it:
//     mma<ROW_TYPE, COLUMN_TYPE>(float (&d)[MMA_N / 2], u64 a, u64 b, bool accumulate)
// multiplies 64 rows by MMA_N columns over 32 bytes of K, both through descriptors, and
//     mma<ROW_TYPE, COLUMN_TYPE>(float (&d)[MMA_N / 2], const u32 (&a)[4], u64 b, bool accumulate)
// takes the rows from registers. ROW_K_MAJOR and COLUMN_K_MAJOR are false for a transposed operand.
#ifndef BSM_ARCH_SM90_CUH
#define BSM_ARCH_SM90_CUH

#include "arch/common.cuh"

// ---- Warps, clusters and grids

DEVICE bool elect_one() {
    u32 elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

template <int COUNT> DEVICE void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

template <int COUNT> DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Only after that wait: the next kernel may be another library's, which assumes that all kernels before ours have
// ended.
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

// A prepass may release its main kernel at any time, since that one waits before it releases another.
DEVICE void let_main_kernel_start() { let_next_kernel_start(); }

// ---- A count of work that is left, in global memory. Once it is 0, threads and TMA see that work's writes.

// A whole warp calls this, with the work that it did.
DEVICE void count_down(u32 *count, u32 by) {
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncwarp();
    if (elect_one()) asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(count), "r"(-by) : "memory");
}

// It acquires only at the end, since that empties L1 under the warps that still work.
DEVICE void wait_for_zero(const u32 *count) {
    asm volatile("{.reg .pred p; .reg .u32 left;"
                 "again: ld.relaxed.gpu.global.u32 left, [%0]; setp.ne.u32 p, left, 0; @p nanosleep.u32 500;"
                 "@p bra again; fence.acq_rel.gpu; fence.proxy.async;}"
                 :
                 : "l"(count)
                 : "memory");
}

// ---- mbarriers

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// `barrier` comes from in_block().
DEVICE void barrier_arrive_remote(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void barrier_arrive_expecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Arrives once this thread's earlier copy_async() calls have landed.
DEVICE void barrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// For data that other blocks wrote.
DEVICE void barrier_wait_cluster(u32 barrier, u32 parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1;"
                 "@!p bra again;}"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// Writes 16 bytes to another block and counts them on its barrier. Both addresses come from in_block().
DEVICE void store_remote(u32 to, float x, float y, float z, float w, u32 barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(to), "f"(x), "f"(y), "f"(z), "f"(w), "r"(barrier)
                 : "memory");
}

// TMA without a map. The addresses and the size are multiples of 16.
DEVICE void copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

DEVICE void copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier, u64 policy) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(to), "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
        : "memory");
}

DEVICE void prefetch_bulk(const void *from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// Brings the 256 bytes around a word into L2. It is a load, since a prefetch of one thread takes no eviction policy. It
// passes L1 by, so the previous kernel may still write there. ptxas drops it unless its result reaches end_fetch().
DEVICE u32 start_fetch(const void *at, u64 policy) {
    u32 word;
    asm volatile("ld.relaxed.gpu.global.L1::no_allocate.L2::cache_hint.L2::256B.b32 %0, [%1], %2;"
                 : "=r"(word)
                 : "l"(at), "l"(policy));
    return word;
}

DEVICE void end_fetch(u32 word) {
    asm volatile("{.reg .pred p; setp.eq.u32 p, %0, 1; @p nanosleep.u32 0;}" ::"r"(word));
}

// ---- TMA, on tensor maps of rank 3. `x` is the contiguous coordinate, `policy` an L2 eviction policy.

DEVICE void tma_prefetch_map(const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

DEVICE void tma_prefetch(const void *map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

DEVICE void tma_load(u32 to, const void *map, int x, int y, int z, u32 barrier, u64 policy) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :
                 : "r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "l"(policy)
                 : "memory");
}

// Lands at the same address, and counts on the same barrier, in every block whose bit is set in `ranks`.
DEVICE void tma_multicast(u32 to, const void *map, int x, int y, int z, u32 barrier, u64 policy, u16 ranks) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;"
                 :
                 : "r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(ranks), "l"(policy)
                 : "memory");
}

DEVICE void tma_store(const void *map, int x, int y, int z, u32 from, u64 policy) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2, %3}], [%4], %5;"
                 :
                 : "l"(map), "r"(x), "r"(y), "r"(z), "r"(from), "l"(policy)
                 : "memory");
}

DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns when all but this thread's newest PENDING groups have read their shared memory.
template <int PENDING> DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Lets TMA and wgmma see this thread's ordinary writes to shared memory.
DEVICE void publish_to_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Four 8x8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8.
template <bool TRANSPOSE> DEVICE void store_matrices(u32 row, u32 m0, u32 m1, u32 m2, u32 m3) {
    if constexpr (TRANSPOSE)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(row), "r"(m0), "r"(m1), "r"(m2), "r"(m3)
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(row), "r"(m0), "r"(m1), "r"(m2), "r"(m3)
                     : "memory");
}

// ---- wgmma

DEVICE void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> DEVICE void mma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that a wgmma ends late. This keeps uses of its registers on their side of a wait.
template <int COUNT> DEVICE void pin_registers(float (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(values[i])::"memory");
}

// An FMA that keeps its place among the wgmmas and their waits. It compiles faster than fmaf() between pins.
DEVICE void pinned_fma(float &sum, float scale, float partial) {
    asm volatile("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(scale), "f"(partial));
}

template <int COUNT> DEVICE void pin_registers(u32 (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(values[i])::"memory");
}

#endif
