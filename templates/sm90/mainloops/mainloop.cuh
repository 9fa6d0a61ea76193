// What the kernel asks of a main loop. The loader brings A and B into the pipeline. A main loop brings whatever else a
// step needs, and sums the steps of a tile:
//
//     consume(args, tile, sum, pipeline, warp, all_issued)
//
// That leaves `pipeline` past the tile's stages, all released. It calls all_issued() once it needs no further stage to
// fill. The other hooks are optional, and these are their defaults.
#ifndef BSM_SM90_MAINLOOPS_MAINLOOP_CUH
#define BSM_SM90_MAINLOOPS_MAINLOOP_CUH

#include "sm90/barriers.cuh"
#include "sm90/wgmma.cuh"

struct MainloopDefaults {
    static constexpr bool KNOWS_STEPS_AT_LAUNCH = true;

    // What brings B, given the loader's own way.
    template <class Usual> using LoaderOfB = Usual;

    // What the main loop's own producers add to the arrivals at a stage's full barrier.
    static DEVICE u32 arrivals(const Args &) { return 0; }
    static DEVICE void init_barriers(const Args &, int) {}

    // Producers. The scale warp calls the first, and each of the TRANSFORM_WARPS the second, with its index.
    template <class Scheduler> static DEVICE void load_scales(const Args &, Scheduler &) {}
    template <class Scheduler> static DEVICE void transform(const Args &, Scheduler &, int) {}

    // Every math warp calls this before its first tile.
    static DEVICE void start(const Args &, u32) {}

    // A tile's steps, before any split.
    template <class Scheduler> static DEVICE u32 count_steps(const Args &args, Scheduler &) { return args.steps; }
};

#endif
