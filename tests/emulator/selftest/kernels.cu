// Kernels for the emulator's own tests. They follow args.h, and stay clear of the product's templates.
enum Type { BF16, FP16, FP32, E4M3, E5M2 };

constexpr u32 B_AT = 8192, BARRIER_AT = SHARED_BYTES - 16;
constexpr u64 SWIZZLE_128 = u64(1) << 62 | u64(1024 / 16) << 32;

DEVICE u32 barrier() { return shared_base() + BARRIER_AT; }
DEVICE u64 describe(u32 offset, u64 layout) { return (shared_base() + offset) % 0x40000 / 16 | layout; }

DEVICE void set_up_barrier(u32 arrivals) {
    if (threadIdx.x == 0) {
        barrier_init(barrier(), arrivals);
        publish_barriers();
    }
    cluster_arrive();
    cluster_wait();
}

DEVICE void load_operands(const test_args &args) {
    if (threadIdx.x != 0) return;
    barrier_arrive_expecting(barrier(), 2 * args.boxes * args.box_bytes);
    for (int i = 0; i < args.boxes; i++) {
        tma_load(shared_base() + i * args.box_bytes, args.a, i * args.box_columns, 0, 0, barrier(), 0);
        tma_load(shared_base() + B_AT + i * args.box_bytes, args.b, i * args.box_columns, 0, 0, barrier(), 0);
    }
}

// ---- Results

// 64 x 64 over 128 bytes of K, in four steps.
template <Type ROW_TYPE, Type COLUMN_TYPE, bool K_MAJOR> DEVICE void multiply(const test_args &args) {
    constexpr int MMA_N = COLUMNS;
    set_up_barrier(1);
    load_operands(args);
    if (args.variant != NO_LOAD_WAIT) barrier_wait(barrier(), 0);

    float d[MMA_N / 2] = {};
    const int steps_per_box = K_MAJOR ? max(4 / args.boxes, 1) : 4;
    mma_fence();
    for (int k = 0; k < 4; k++) {
        const u64 step =
            k % steps_per_box * args.layout_step + k / steps_per_box * max(args.boxes / 4, 1) * args.box_bytes / 16;
        emulator::wgmma<MMA_N, ROW_TYPE, K_MAJOR, COLUMN_TYPE, K_MAJOR>(d, nullptr, describe(0, args.layout) + step,
                                                                        describe(B_AT, args.layout) + step, k > 0);
    }
    mma_commit();
    if (args.variant == EARLY_RELOAD) {
        __syncthreads();
        load_operands(args);
    }
    if (args.variant != NO_MMA_WAIT) mma_wait<0>();
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    for (int i = 0; i < MMA_N / 2; i++)
        static_cast<float *>(args.memory)[(row + i / 2 % 2 * 8) * MMA_N + column + i / 4 * 8 + i % 2] = d[i];
    mma_wait<0>();
    barrier_wait(barrier(), args.variant == EARLY_RELOAD);
}

extern "C" __global__ void multiply_fp8(const test_args args) { multiply<E4M3, E5M2, true>(args); }
extern "C" __global__ void multiply_bf16_tiles(const test_args args) { multiply<BF16, BF16, true>(args); }
extern "C" __global__ void multiply_fp16_transposed(const test_args args) { multiply<FP16, FP16, false>(args); }

// Rank 0 multicasts the box at (0, variant). Each block copies out its raw shared memory.
extern "C" __global__ void dump_box(const test_args args) {
    set_up_barrier(1);
    if (threadIdx.x == 0) barrier_arrive_expecting(barrier(), args.box_bytes);
    if (threadIdx.x == 0 && blockIdx.x == 0)
        tma_multicast(shared_base(), args.a, 0, args.variant, 0, barrier(), 0, (1 << gridDim.x) - 1);
    barrier_wait(barrier(), 0);
    for (int i = threadIdx.x; i < args.box_bytes; i += blockDim.x)
        static_cast<u8 *>(args.memory)[blockIdx.x * args.box_bytes + i] = shared_memory()[i];
}

// Stores a 32 x 8 box. Element (r, c) of matrix m is 64m + 8r + c, as a bf16.
extern "C" __global__ void store_tiles(const test_args args) {
    u32 m[4];
    for (int i = 0; i < 4; i++) m[i] = pack_bf16(64 * i + 2 * threadIdx.x, 64 * i + 2 * threadIdx.x + 1);
    const u32 row = shared_base() + 16 * threadIdx.x;
    if (args.variant)
        store_matrices<true>(row, m[0], m[1], m[2], m[3]);
    else
        store_matrices<false>(row, m[0], m[1], m[2], m[3]);
    publish_to_async_proxy();
    if (elect_one()) {
        tma_store(args.a, 0, 0, 0, shared_base());
        tma_store_commit();
        tma_store_wait<0>();
    }
}

// Sums each block's 32 floats, then each cluster's three blocks. The second warp exits at once.
extern "C" __global__ void sum_clusters(const test_args args) {
    if (threadIdx.x >= 32) return;
    float *values = static_cast<float *>(args.memory);
    const u32 rank = blockIdx.x % 3, parts = shared_base() + 128, summed = barrier() + 8;
    if (threadIdx.x == 0) barrier_init(summed, 1);
    set_up_barrier(32);
    copy_async(shared_base() + 4 * threadIdx.x, values + 32 * blockIdx.x + threadIdx.x);
    barrier_arrive_after_copies(barrier());
    barrier_wait(barrier(), 0);
    float sum = load_shared(shared_base() + 4 * (31 - threadIdx.x));
    for (int flip = 1; flip < 32; flip *= 2) sum += __shfl_xor_sync(~0U, sum, flip);
    if (!elect_one()) return;
    store_remote(in_block(parts + 16 * rank, 0), sum, 0, 0, 0, in_block(summed, 0));
    if (rank != 0) return;
    barrier_arrive_expecting(summed, 48);
    barrier_wait_cluster(summed, 0);
    values[32 * blockIdx.x] = load_shared(parts) + load_shared(parts + 16) + load_shared(parts + 32);
}

extern "C" __global__ void round_values(const test_args args) {
    float *value = static_cast<float *>(args.memory) + threadIdx.x;
    *value = __uint_as_float(pack_bf16(*value, 0) | pack_fp16(0, *value));
}

extern "C" __global__ __launch_bounds__(max(64, 128)) void add(const __grid_constant__ test_args args) {
    wait_for_previous_kernel();
    atomicAdd(static_cast<u32 *>(args.memory), args.variant);
}

// ---- Faults. Each runs as a cluster of two blocks of 256 threads, with 1,000 bytes at `memory`.

extern "C" __global__ __launch_bounds__(256, 2) void misbehave(const test_args args) {
    constexpr int MMA_N = 8;
    u8 *memory = static_cast<u8 *>(args.memory);
    const u32 base = shared_base();
    const bool first = threadIdx.x == 0 && blockIdx.x == 0;
    float d[4];
    set_up_barrier(1);
    switch (args.variant) {
    case WAIT_FOR_NOTHING:
        if (threadIdx.x < 32) barrier_wait(barrier(), 0);
        __syncthreads();
        break;
    case DIVERGE:
        if (threadIdx.x != 5) __syncwarp();
        __syncthreads();
        break;
    case TAKE_TOO_MANY_REGISTERS:
        if (threadIdx.x < 128) shrink_registers<40>();
        if (threadIdx.x >= 128) grow_registers<224>();
        break;
    case READ_PAST_SHARED:
        if (first) load_shared(base + SHARED_BYTES);
        break;
    case POINT_PAST_SHARED:
        if (first) shared_memory()[SHARED_BYTES + 3] = 0;
        break;
    case READ_PAST_GLOBAL:
        if (first) memory[0] = memory[1024];
        break;
    case WRITE_JUST_PAST_GLOBAL:
        if (first) memory[1000] = 0;
        break;
    case LOAD_PAST_GLOBAL:
        if (first) tma_load(base, args.a, 0, 8, 0, barrier(), 0);
        barrier_wait(barrier(), 0);
        break;
    case MISALIGN_SHARED:
        if (first) load_shared4(base + 8);
        break;
    case MISALIGN_GLOBAL:
        if (first) reinterpret_cast<float2 *>(memory + 4)->x = 0;
        break;
    case MISALIGN_BOX:
        if (first) tma_load(base + 64, args.a, 0, 0, 0, barrier(), 0);
        break;
    case ARRIVE_AT_EXITED_BLOCK:
        if (blockIdx.x == 1) return;
        cluster_arrive();
        cluster_wait();
        if (first) barrier_arrive_remote(in_block(barrier(), 1));
        break;
    case ARRIVE_AT_UNINITIALISED:
        if (first) barrier_arrive_remote(in_block(base, 1));
        cluster_arrive();
        cluster_wait();
        break;
    case ARRIVE_TOO_OFTEN:
        if (first) barrier_arrive_expecting(barrier(), 16);
        if (first) barrier_arrive(barrier());
        break;
    case EXIT_WHILE_COPYING:
        if (first) copy_async(base, memory);
        break;
    case EXIT_WHILE_STORING:
        if (first) tma_store(args.a, 0, 0, 0, base);
        break;
    case OVERWRITE_STORE:
        if (!first) break;
        tma_store(args.a, 0, 0, 0, base);
        tma_store_commit();
        tma_store_wait<1>();
        store_shared(base + 16, 1);
        tma_store_wait<0>();
        break;
    case STORE_UNFENCED:
        if (first) store_shared(base + 32, 1);
        if (first) tma_store(args.a, 0, 0, 0, base);
        break;
    case MULTIPLY_UNFENCED:
        store_shared(base, 1);
        mma_fence();
        emulator::wgmma<MMA_N, E4M3, true, E4M3, true>(d, nullptr, describe(0, SWIZZLE_128),
                                                       describe(B_AT, SWIZZLE_128), false);
        mma_commit();
        mma_wait<0>();
        break;
    case LOAD_TOO_EARLY:
        if (first) tma_load(base, args.a, 0, 0, 0, barrier(), 0);
        break;
    case RELEASE_TOO_EARLY:
        let_next_kernel_start();
        break;
    case WRITE_TOO_EARLY:
        if (first) memory[0] = 0;
        wait_for_previous_kernel();
        break;
    }
}
