// The block-scaled GEMM of sm_100a: the portable scheduler, loaders and epilogue, round a main loop on tcgen05.
#include "portable/epilogue.cuh"
#include "sm100/products.cuh"

DEVICE void sync_with_tensor_memory() {
    tensor_fence_before_sync();
    __syncthreads();
    tensor_fence_after_sync();
}

// While one step's MMAs run, the next step's atoms are made, and the previous step's stage is filled again.
class MainLoop {
    const Args &args;
    const u32 tensor;
    u32 steps = 0; // that were started, over all tiles

    // At most two are in flight, so two barriers take turns.
    static DEVICE u32 barrier_of(u32 step) { return shared_base() + BARRIERS_AT + step % 2 * 8; }
    static DEVICE void wait_for(u32 step) { barrier_wait(barrier_of(step), step / 2 % 2); }
    static DEVICE u32 stage_of(u32 number) { return shared_base() + number % STAGES * STAGE_BYTES; }

    DEVICE void prepare(const Tile &tile, u32 stage) const {
        make_atoms<A>(args, tile, stage);
        make_atoms<B>(args, tile, stage);
    }

  public:
    static DEVICE void init_barriers() {
        barrier_init(barrier_of(0), 1);
        barrier_init(barrier_of(1), 1);
        publish_barriers();
    }

    DEVICE MainLoop(const Args &args, u32 tensor) : args(args), tensor(tensor) {}

    DEVICE void sum(const Tile &tile) {
        if (args.sides[2] == 0) return;
#pragma unroll 1
        for (int i = 0; i < STAGES - 1; i++) fill_stage(args, tile, i * STEP_K, stage_of(i));
        wait_for_copy_groups<STAGES - 2>();
        __syncthreads();
        prepare(tile, stage_of(0));
#pragma unroll 1
        for (int i = 0; i * STEP_K < args.sides[2]; i++, steps++) {
            wait_for_copy_groups<STAGES - 3>();
            publish_to_async_proxy();
            sync_with_tensor_memory(); // also keeps this step's scales from overtaking the last step's MMAs
            if (threadIdx.x == 0) {
                start_products(tensor, stage_of(i), i > 0);
                tensor_commit(barrier_of(steps));
            }
            __syncwarp();
            if ((i + 1) * STEP_K < args.sides[2]) prepare(tile, stage_of(i + 1));
            if (i > 0) wait_for(steps - 1);
            fill_stage(args, tile, (i + STAGES - 1) * STEP_K, stage_of(i + STAGES - 1));
        }
        wait_for(steps - 1);
    }

    // Each four warps take half of the columns.
    DEVICE void share_sums() const {
        const u32 first_lane = threadIdx.x / 32 % 4 * 32, first_column = threadIdx.x / 128 * (A::EXTENT / 2);
        sync_with_tensor_memory();
#pragma unroll 2
        for (u32 m = first_column; m < first_column + A::EXTENT / 2; m += 8) {
            float values[8] = {};
            if (args.sides[2] > 0) load_tensor_memory(values, tensor + (first_lane << 16) + m);
#pragma unroll
            for (int i = 0; i < 8; i++) store_shared(sum_at(0, m + i, first_lane + lane()), values[i]);
        }
        sync_with_tensor_memory();
    }
};

extern "C" __global__ __launch_bounds__(THREADS, 1) void blocksmith_gemm(const __grid_constant__ Args args) {
    const u32 address_at = shared_base() + BARRIERS_AT + 16;
    const bool is_first_warp = warp_uniform(threadIdx.x / 32) == 0;
    if (is_first_warp) allocate_tensor_memory(address_at, TENSOR_COLUMNS);
    if (threadIdx.x == 32) MainLoop::init_barriers();
    sync_with_tensor_memory();
    const u32 tensor = load_shared_bytes<4>(address_at);

    MainLoop main_loop(args, tensor);
    Scheduler scheduler(args);
    for (Tile tile; scheduler.next(tile);) {
        main_loop.sum(tile);
        main_loop.share_sums();
        store_sums(args, tile);
    }
    if (is_first_warp) free_tensor_memory(tensor, TENSOR_COLUMNS);
}
