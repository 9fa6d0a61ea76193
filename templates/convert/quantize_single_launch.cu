// Both passes of a quantization in one kernel. A block for each SM holds the last tiles of its share in shared memory
// between them, so a tensor of up to 30 MB is read only once.
//
// Blocks tell each other their shares' amaxes through the workspace. Where other work keeps a block from starting, the
// rest find its amax for themselves, and so none can hang.
#include "convert/plain_input.cuh"
#include "convert/quantize_tile.cuh"

constexpr u32 UNKNOWN = 1u << 31; // above every amax

// A block's tiles, in turns. Each thread copies its own vectors to a pipeline of STAGES, so none waits for another.
class Share {
    static constexpr int UNITS = Vector<UNQUANTIZED_TYPE>::WORDS / 4; // of 16 bytes

    const bsm_convert_args &args;

    DEVICE u32 unit_at(u32 turn, int vector, int unit) const {
        const u32 number = (turn % STAGES * VECTORS + vector) * UNITS + unit;
        return shared_base() + BSM_CONVERT_SHARED_BYTES + (number * THREADS + threadIdx.x) * 16;
    }

    // A turn that does not exist still makes a group of copies, so that take() always waits for the same one.
    DEVICE void fetch(u32 turn, u64 policy) const {
        if (turn < turns) {
#pragma unroll
            for (int r = 0; r < VECTORS; r++) {
                const Place at = place_of(turn).of_vector(r);
                const uint4 *from = reinterpret_cast<uint4 *>(Vector<UNQUANTIZED_TYPE>::address(args.a, at));
#pragma unroll
                for (int u = 0; u < UNITS; u++)
                    copy_unit_async(unit_at(turn, r, u), from + u, is_inside(args, at), policy);
            }
        }
        commit_copies();
    }

  public:
    const u32 turns;

    DEVICE explicit Share(const bsm_convert_args &args)
        : args(args), turns((args.tiles - 1 - blockIdx.x) / gridDim.x + 1) {}

    DEVICE Place place_of(u32 turn) const { return place_in(args, blockIdx.x + turn * gridDim.x); }

    DEVICE void prefetch(u32 turn) const {
#pragma unroll
        for (int r = 0; r < VECTORS; r++)
            if (const Place at = place_of(turn).of_vector(r); is_inside(args, at))
                prefetch_into_l2(Vector<UNQUANTIZED_TYPE>::address(args.a, at));
    }

    // L2 need not keep the tiles that stay in shared memory. On a long stream, that hint would slow the others.
    DEVICE void fetch_first(u32 turn) const { fetch(turn, turn + STAGES >= turns ? args.a_policy : BSM_EVICT_NORMAL); }
    DEVICE void fetch_again(u32 turn) const { fetch(turn, BSM_EVICT_NORMAL); }

    DEVICE void take(Tile &tile, u32 turn) const {
        wait_for_copy_groups<STAGES - 1>();
#pragma unroll
        for (int i = 0; i < VECTORS * UNITS; i++) {
            const uint4 unit = load_shared_words(unit_at(turn, i / UNITS, i % UNITS));
            u32 *words = tile[i / UNITS].words + i % UNITS * 4;
            words[0] = unit.x, words[1] = unit.y, words[2] = unit.z, words[3] = unit.w;
        }
    }
};

// Runs ahead of the quantization, on the same grid. Fetching into L2 is safe while the previous kernel still runs.
extern "C" __global__ __launch_bounds__(THREADS) void reset_amaxes(const __grid_constant__ bsm_convert_args args) {
    const Share share(args);
    let_main_kernel_start();
#pragma unroll 1
    for (u32 turn = 0; turn < min(args.prefetch_tiles, share.turns); turn++) share.prefetch(turn);
    if (blockIdx.x > 0) return;
    wait_for_previous_kernel();
    for (u32 slot = threadIdx.x; slot < BSM_AMAX_SLOTS; slot += THREADS) args.amaxes[slot] = UNKNOWN;
}

// The largest of all shares' amaxes or, once `patience` runs out, UNKNOWN and the number of a share that is missing.
// Each block ranks those differently, so that they take on different ones.
DEVICE u32 poll_amaxes(const bsm_convert_args &args, u32 &patience) {
    const volatile u32 *amaxes = args.amaxes;
    u32 largest = 0;
#pragma unroll 1
    for (u32 share = threadIdx.x; share < gridDim.x; share += THREADS) {
        u32 amax;
        while ((amax = amaxes[share]) == UNKNOWN && patience > 0) patience--;
        const u32 rank = (share + 1) * (2 * blockIdx.x + 1) * 0x9E3779B1 / BSM_AMAX_SLOTS * BSM_AMAX_SLOTS;
        largest = max(largest, amax == UNKNOWN ? UNKNOWN | rank | share : amax);
    }
    return amax_among<THREADS>(largest);
}

DEVICE float amax_of_tensor(const bsm_convert_args &args, u32 own_amax, u32 turns) {
    u32 patience = 16 + turns; // polls, which come to several microseconds and about a third of a pass
#pragma unroll 1
    for (u32 share = blockIdx.x;; own_amax = amax_of_tiles(args, share, gridDim.x)) {
        const u32 amax = amax_among<THREADS>(own_amax);
        if (threadIdx.x == 0) atomicMin(args.amaxes + share, amax); // those who poll see this sooner than a store
        __syncthreads();
        const u32 largest = poll_amaxes(args, patience);
        if (largest < UNKNOWN) return __uint_as_float(largest);
        share = largest % BSM_AMAX_SLOTS;
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void quantize(const __grid_constant__ bsm_convert_args args) {
    const Share share(args);
    Tile tile;
    follow_previous_kernel(args);
#pragma unroll 1
    for (u32 turn = 0; turn < STAGES; turn++) share.fetch_first(turn);
    u32 amax = 0;
#pragma unroll 1
    for (u32 turn = 0; turn < share.turns; turn++) {
        share.take(tile, turn);
        amax = max(amax, amax_of<VECTORS, false>(tile));
        share.fetch_first(turn + STAGES);
    }
    let_next_kernel_start();
    const auto tensor_scale = scale_of_tensor(args, amax_of_tensor(args, amax, share.turns));
#pragma unroll 1
    for (u32 turn = share.turns; turn-- > 0;) {
        share.take(tile, turn);
        quantize_tile(tile, args, share.place_of(turn), tensor_scale);
        share.fetch_again(turn - STAGES);
    }
}
