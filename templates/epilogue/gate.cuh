// Which rows of B a tile takes. With a gate it takes both the gates and their ups, and makes half as many columns of D.
//
// Schedulers count rows as if each tile's lay together. Where the weights come in halves, so does the tile: its first
// half holds gates, and its second their ups. A gate past the last is some up, and reaches no output that is stored.
#ifndef BSM_EPILOGUE_GATE_CUH
#define BSM_EPILOGUE_GATE_CUH

#include "prelude.cuh"

constexpr int SUMS_PER_OUTPUT = GATE == NO_GATE ? 1 : 2, TILE_OUTPUTS = TILE[1] / SUMS_PER_OUTPUT;

template <int SIDE> constexpr bool IS_IN_HALVES = SIDE == 1 && GATE == HALVES;

// The row of A or of B that lies at `place` in the tile. It may be past the operand's end.
template <int SIDE, class Args, class Tile> DEVICE int row_at(const Args &args, const Tile &tile, int place) {
    if constexpr (!IS_IN_HALVES<SIDE>) return tile.first[SIDE] + place;
    return u32(tile.first[1]) / 2 + place + (place < TILE_OUTPUTS ? 0 : u32(args.sides[1]) / 2 - TILE_OUTPUTS);
}

// From rows of B, as schedulers count them, to columns of D.
DEVICE int outputs_of(int rows) { return rows >> (SUMS_PER_OUTPUT - 1); }

#endif
