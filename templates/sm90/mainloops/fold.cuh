// The main loop that takes MX operands to the FP8 tensor cores. A prepass folds them: each row keeps its largest scale,
// for the epilogue, and the other scales go into the codes. The steps are then promoted as any FP8 ones are.
//
// If some row's scales span too much for that, the GEMM falls back: its own warps expand both operands to 16 bits
// before their first tile. A launch for that would delay every call, though few need it.
#ifndef BSM_SM90_MAINLOOPS_FOLD_CUH
#define BSM_SM90_MAINLOOPS_FOLD_CUH

#include "sm90/mainloops/direct.cuh"
#include "sm90/mainloops/promote.cuh"
#include "sm90/step_batch.cuh"

// ---- The fallback's expansion
//
// Warps take tasks from a counter. So a block waits only for what running blocks have taken, and never for a block
// that has yet to start.

constexpr int TASK_BATCHES = 4;

template <class X> DEVICE u32 tasks_of(const bsm_prepass_args &args) {
    return (StepBatch<X>::steps_in(args) + 8 * TASK_BATCHES - 1) / (8 * TASK_BATCHES);
}

template <class X> DEVICE void run_task(const bsm_prepass_args &args, u32 task, u32 warp) {
    using Batch = StepBatch<X, true>;
    Batch batches[TASK_BATCHES];
#pragma unroll
    for (int i = 0; i < TASK_BATCHES; i++) batches[i].load(args, task * TASK_BATCHES + i);
#pragma unroll
    for (const Batch &batch : batches) batch.store(args, shared_base() + STAGES_AT + warp * Batch::SHARED_BYTES);
}

// This borrows the stages, which are idle until every task is done.
DEVICE void help_to_expand(const Args &args, u32 warp) {
    static_assert(MATH_WARPS * StepBatch<A>::SHARED_BYTES <= 2 * STAGE_BYTES);
    const bsm_prepass_args &expansion = args.fallback->expansion;
    const u32 of_a = tasks_of<A>(expansion), all = of_a + tasks_of<B>(expansion);
    u32 done = 0;
#pragma unroll 1
    for (;; done++) {
        const u32 task = warp_uniform(lane() == 0 ? atomicAdd(&args.fallback->tasks_taken, 1) : 0);
        if (task >= all) break;
        if (task < of_a)
            run_task<A>(expansion, task, warp);
        else
            run_task<B>(expansion, task - of_a, warp);
    }
    count_down(&args.fallback->tasks_left, done);
}

// ---- The prepass

// Half a block of MX, which becomes 16 bytes.
template <Type TYPE> struct HalfBlock {
    static constexpr int WORDS = BITS_OF<TYPE> / 2;
    static constexpr int HEADROOM = TYPE == E2M1 ? 6 : 0; // binades from its largest code to FP8's
    // How many binades a scale may lie under its row's largest. e2m1 stays exact; docs/formats.md has FP8's bound.
    static constexpr int REACH = TYPE == E2M1 ? 14 : TYPE == E4M3 ? 8 : 14;

    alignas(4 * WORDS) u32 words[WORDS];

    DEVICE bool is_zero() const {
        u32 bits = 0;
#pragma unroll
        for (u32 word : words) bits |= word;
        return !(bits & (TYPE == E2M1 ? 0x77777777 : 0x7F7F7F7F));
    }

    // e5m2 has infinities, which rounding to FP8 would turn into numbers.
    DEVICE bool is_finite() const {
        u32 carries = 0;
#pragma unroll
        for (u32 word : words) carries |= (word & 0x7C7C7C7C) + 0x04040404;
        return TYPE != E5M2 || !(carries & 0x80808080);
    }

    DEVICE uint4 lowered(u32 binades) const {
        const u32 factor = twice((15 + HEADROOM - min(binades, u32(REACH))) << 10);
        const auto narrow = [&](u32 first, u32 second) {
            first = multiply_fp16(first, factor), second = multiply_fp16(second, factor);
            return TYPE == E5M2 ? pair_of(fp16_to_e5m2(first), fp16_to_e5m2(second))
                                : pair_of(fp16_to_e4m3(first), fp16_to_e4m3(second));
        };
        u32 folded[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 word = words[i * WORDS / 4];
            if constexpr (TYPE == E2M1) { // a code picks one of eight magnitudes, as a byte permutation does
                const u32 small = narrow(0x38000000, 0x3E003C00), large = narrow(0x42004000, 0x46004400);
                const u32 magnitudes = __byte_perm(small, large, (word & 0x77777777) >> i % 2 * 16);
                folded[i] = select_bits<0x80808080>(__byte_perm(word << 4, word, i % 2 ? 0x7362 : 0x5140), magnitudes);
            } else {
                folded[i] = narrow(fp8_to_fp16<TYPE>(half_of<0>(word)), fp8_to_fp16<TYPE>(half_of<1>(word)));
            }
        }
        return {folded[0], folded[1], folded[2], folded[3]};
    }
};

// A warp folds a row in batches, each lane taking one half block of every 32.
template <class X> class RowFolder {
    using Half = HalfBlock<SOURCE_TYPE[X::SIDE]>;
    static constexpr int BATCH = 4, SCALE_STRIDE = 4 * SCALE_WORD_STRIDE<SCALE_LAYOUT_OF<X>>; // over those 32

    const Half *from;
    const u8 *scales_from;
    uint4 *to;
    int left, padding; // halves from this lane's next one on; and the zeros that fill the last step
    Half halves[BATCH];
    u32 scales[BATCH];

    DEVICE u32 scale_at(int i) const { return 32 * i < left ? scales_from[i64(SCALE_STRIDE) * i] : 0; }

    DEVICE void load() {
#pragma unroll
        for (int i = 0; i < BATCH; i++) halves[i] = 32 * i < left ? from[32 * i] : Half{}, scales[i] = scale_at(i);
    }

    // The first batch has its scales with it. The others' are read twice, here many at once.
    DEVICE u32 largest_scale() const {
        constexpr int AT_ONCE = 3 * BATCH;
        u32 largest = 0;
#pragma unroll 1
        for (int first = BATCH; 32 * first < left; first += AT_ONCE) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) largest = max(largest, scale_at(first + i));
        }
#pragma unroll
        for (u32 scale : scales) largest = max(largest, scale);
        return __reduce_max_sync(~0u, largest);
    }

    DEVICE bool fits_under(u32 largest) const {
        u32 smallest = largest;
        bool fits = true;
#pragma unroll
        for (int i = 0; i < BATCH; i++) smallest = min(smallest, scales[i]), fits &= halves[i].is_finite();
        if (largest - smallest <= Half::REACH) return fits;
#pragma unroll
        for (int i = 0; i < BATCH; i++) fits &= largest - scales[i] <= Half::REACH || halves[i].is_zero();
        return fits;
    }

  public:
    DEVICE RowFolder(const bsm_prepass_args &args, u32 row) {
        const bsm_expansion &x = args.operands[X::SIDE];
        from = static_cast<const Half *>(x.elements.data) + (stored_row<X>(row) * x.elements.row_stride >> 4) + lane();
        scales_from = static_cast<const u8 *>(x.scales.data) + scale_past_first<SCALE_LAYOUT_OF<X>>(lane() / 2) +
                      first_scale_of<SCALE_LAYOUT_OF<X>>(stored_row<X>(row), x.scales.row_stride);
        to = static_cast<uint4 *>(x.expanded) + u64(row) * args.steps * 16 + lane();
        left = args.k / 16 - lane();
        padding = args.steps * 8 - args.k / 16;
    }

    DEVICE void prefetch() const {
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (32 * i < left) prefetch_into_l2(from + 32 * i), prefetch_into_l2(scales_from + i64(SCALE_STRIDE) * i);
    }

    // Some lanes give false if the row cannot be folded.
    DEVICE bool fold(float *factor) {
        load();
        const u32 largest = largest_scale();
        if (lane() == 0) *factor = __uint_as_float(e8m0_to_bf16(largest) << 16) / (1 << Half::HEADROOM);
        bool fits = true;
#pragma unroll 1
        for (;; load()) {
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (32 * i < left + padding) to[32 * i] = halves[i].lowered(largest - scales[i]);
            fits &= fits_under(largest);
            from += 32 * BATCH, to += 32 * BATCH, scales_from += SCALE_STRIDE * BATCH, left -= 32 * BATCH;
            if (left + padding <= 0) return fits || largest == 255; // a NaN factor gives the row all that it needs
        }
    }
};

template <class X> DEVICE bool fold(const bsm_prepass_args &args) {
    const bsm_expansion &x = args.operands[X::SIDE];
    bool fits = true;
    in_own_warps<X>(args, [&](u32 warp, u32 warps) {
#pragma unroll 1
        for (u32 row = warp; row < x.rows; row += warps) fits &= RowFolder<X>(args, row).fold(x.row_scales + row);
    });
    return fits;
}

extern "C" __global__
__launch_bounds__(BSM_PREPASS_THREADS) void blocksmith_fold(const __grid_constant__ bsm_prepass_args args) {
    in_own_warps<B>(args, [&](u32 row, u32) {
        if (row < args.operands[1].rows) RowFolder<B>(args, row).prefetch();
    });
    follow_previous_kernel(args);
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        args.fallback->tasks_taken = 0;
        args.fallback->tasks_left = tasks_of<A>(args) + tasks_of<B>(args);
        args.fallback->expansion = args;
    }
    // The workspace may hold anything, so each block clears its own flag.
    u32 *const flags = args.fallback->gave_up + blockIdx.x % 32;
    const u32 own = 1u << blockIdx.x / 32;
    if (threadIdx.x == 0) atomicAnd(flags, ~own);
    if (__syncthreads_or(!(fold<A>(args) & fold<B>(args))) && threadIdx.x == 0) atomicOr(flags, own);
}

// ---- The GEMM

class FoldMainloop : public MainloopDefaults {
    // One warp reads the prepass's flags, and announces the outcome to its block.
    static DEVICE void read_flags(const Args &args) {
        const u32 *flags = args.fallback->gave_up + lane();
        const u32 in_use = (u64(1) << (args.prepass_blocks + 31 - lane()) / 32) - 1;
        wait_for_previous_kernel();
        const bool fits = __all_sync(~0u, !(*flags & in_use));
        if (lane() > 0) return;
        store_shared(barrier_of(args, MAINLOOP_WORD), !fits);
        barrier_arrive(barrier_of(args, MAINLOOP_BARRIER));
    }

    static DEVICE bool falls_back(const Args &args) {
        barrier_wait(barrier_of(args, MAINLOOP_BARRIER), 0);
        return load_shared(barrier_of(args, MAINLOOP_WORD)) != 0;
    }

  public:
    static constexpr bool KNOWS_STEPS_AT_LAUNCH = false;

    static DEVICE void init_barriers(const Args &args, int consumer) {
        if (consumer == 0) barrier_init(barrier_of(args, MAINLOOP_BARRIER), 1);
    }

    static DEVICE void start(const Args &args, u32 warp) {
        if (warp == 0) read_flags(args);
        if (warp_uniform(falls_back(args))) help_to_expand(args, warp);
    }

    // 16-bit operands take twice the steps.
    template <class Scheduler> static DEVICE u32 count_steps(const Args &args, Scheduler &scheduler) {
        scheduler.tile.uses_fallback = scheduler.uniform(falls_back(args));
        if (scheduler.tile.uses_fallback) wait_for_zero(&args.fallback->tasks_left);
        return args.steps << scheduler.tile.uses_fallback;
    }

    template <class Callback>
    static DEVICE void consume(const Args &args, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        if (tile.uses_fallback)
            DirectMainloop<WIDE_TYPE, WIDE_TYPE>::consume(args, tile, sum, pipeline, warp, all_issued);
        else
            PromoteMainloop::consume(args, tile, sum, pipeline, warp, all_issued);
    }
};

#endif
