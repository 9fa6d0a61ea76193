// The boundary between a compiled kernel and the machine. Every kernel compile reads it, so it includes nothing.
#ifndef BSM_EMULATOR_INSTRUCTIONS_H
#define BSM_EMULATOR_INSTRUCTIONS_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#pragma GCC visibility push(default)
namespace emulator {

// What a compiled source exports for each kernel, as bsm_emulator_entry_NAME.
struct Entry {
    void (*run)(const void *parameter);
    u32 parameter_bytes;
    u32 max_threads, min_blocks; // From __launch_bounds__; 0 where it gives none.
};

struct Index {
    u32 x, y, z;
};
struct Place {
    Index thread, block, block_size, grid_size;
};
extern Place place; // Of the running thread.

enum class Element { BF16, FP16, E4M3, E5M2, E2M1 };
struct Operand {
    u64 descriptor;
    Element element;
    bool k_major;
};

enum class Access { READ, WRITE };

// The host's pointer to `bytes` of this block's shared memory, which must be aligned to `bytes`.
void *shared_pointer(u32 address, u32 bytes, Access access);
void sync_threads();
bool sync_threads_or(bool own);
void sync_warp(u32 lanes);
u64 shuffle(u32 lanes, u64 value, u32 from_lane);
void set_registers(u32 count, bool grow);
void wait_for_stores(u32 pending);
void store_matrix_rows(u32 row, const u32 (&fragments)[4], bool transpose);
// A comes from `a_fragment`, which is four registers, unless that is null.
void start_mma(float *accumulators, u32 columns, const u32 *a_fragment, Operand a, Operand b, bool accumulate);
void wait_for_mmas(u32 pending);

// One lane's operands of an mma.sync. Where `scale_count` is not 0, its selectors are all 0.
struct WarpMma {
    float *d;
    const u32 *a, *b;
    Element a_element, b_element;
    u32 scale_count; // For each row: 1 or 2 of ue8m0, or 4 of ue4m3.
    u32 a_scales, b_scales;
};
void multiply_in_warp(const WarpMma &own);
void load_matrix_rows(u32 *fragments, u32 count, u32 row, bool transpose);
void wait_for_committed_copies(u32 pending);

// A block-scaled tcgen05.mma. Pairs are for its A and B.
struct TensorMma {
    u32 sums;
    u64 operands[2];
    u32 instruction, scales[2];
    u32 scale_count; // 1 is kind::mxf8f6f4, 2 kind::mxf4 and 4 kind::mxf4nvf4.
    bool accumulate;
};
void start_tensor_mma(const TensorMma &mma);

// These have the names and meanings that they have in templates/arch/.
inline namespace arch {
u8 *shared_memory();
u32 shared_base();
void copy_async(u32 to, const void *from, u32 bytes = 4);
void wait_for_copies();
void copy_unit_async(u32 to, const void *from, bool exists);
void commit_copies();
u32 pack_bf16(float low, float high);
u32 pack_fp16(float low, float high);
float widen_fp16(u16 bits);
u32 e4m3_to_fp16(u16 pair);
u16 fp16_to_e4m3(u32 pair);
u16 fp16_to_e5m2(u32 pair);
u32 add_fp16(u32 a, u32 b);
u32 fma_bf16(u32 a, u32 b, u32 c);
u32 multiply_fp16(u32 a, u32 b);
u32 multiply_bf16(u32 a, u32 b);

u32 larger_bf16(u32 a, u32 b, bool nan_wins);
u32 larger_fp16(u32 a, u32 b, bool nan_wins);
float larger_fp32(float a, float b, bool nan_wins);
u16 pack_e4m3(float low, float high);
u16 pack_e5m2(float low, float high);
float rough_reciprocal(float x);
float rough_exp2(float x);

bool elect_one();
void cluster_arrive();
void cluster_wait();
u32 in_block(u32 address, u32 rank);
void wait_for_previous_kernel();
void let_next_kernel_start();
void count_down(u32 *count, u32 by);
void wait_for_zero(const u32 *count);

void barrier_init(u32 barrier, u32 arrivals);
void publish_barriers();
void barrier_arrive(u32 barrier);
void barrier_arrive_remote(u32 barrier);
void barrier_arrive_expecting(u32 barrier, u32 bytes);
void barrier_arrive_after_copies(u32 barrier);
void barrier_wait(u32 barrier, u32 parity);
void store_remote(u32 to, float x, float y, float z, float w, u32 barrier);

void copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier);
void prefetch_bulk(const void *from, u32 bytes);
u32 start_fetch(const void *at, u64 policy);
void tma_prefetch_map(const void *map);
void tma_prefetch(const void *map, int x, int y, int z);
void tma_load(u32 to, const void *map, int x, int y, int z, u32 barrier, u64 policy);
void tma_multicast(u32 to, const void *map, int x, int y, int z, u32 barrier, u64 policy, u16 ranks);
void tma_store(const void *map, int x, int y, int z, u32 from, u64 policy = 0);
void tma_store_commit();
void publish_to_async_proxy();

void mma_fence();
void mma_commit();

void allocate_tensor_memory(u32 address_at, u32 columns);
void free_tensor_memory(u32 address, u32 columns);
void load_tensor_memory(float (&v)[8], u32 from);
void copy_to_tensor_memory(u32 to, u64 from);
void tensor_commit(u32 barrier);
} // namespace arch

} // namespace emulator
#pragma GCC visibility pop

#endif
