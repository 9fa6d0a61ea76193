// Warpgroup matrix multiplies. One reads its operands as soon as all four warps have issued it, or as late as it can,
// by a seeded choice. It writes its accumulators only when a wait leaves it no choice.
#include "machine.h"
#include "numbers.h"

#include <cstring>

#ifdef __x86_64__
#define WITH_FMA_CLONE __attribute__((target_clones("fma", "default")))
#else
#define WITH_FMA_CLONE
#endif

namespace emulator {
namespace {

constexpr u32 ROWS = 64, MAX_COLUMNS = 256, DEPTH_BYTES = 32;

// A matrix descriptor, with the canonical layouts of the PTX manual.
struct Layout {
    u32 start, leading, stride, span;

    explicit Layout(u64 descriptor)
        : start((descriptor & 0x3fff) * 16), leading((descriptor >> 16 & 0x3fff) * 16),
          stride((descriptor >> 32 & 0x3fff) * 16), span(descriptor >> 62 ? 256 >> (descriptor >> 62) : 16) {}

    // The address of 16 bytes along K: the first or second `half` of a row.
    u32 k_major(u32 row, u32 half) const {
        return swizzle(start + row % 8 * span + row / 8 * stride + half * (span == 16 ? leading : 16), span);
    }

    // The address of element `k` of eight rows.
    u32 mn_major(u32 row, u32 k) const {
        const u32 row_step = span == 16 ? stride : leading, k_step = span == 16 ? leading : stride;
        return swizzle(start + 2 * row % span + 2 * row / span * row_step + k % 8 * span + k / 8 * k_step, span);
    }
};

const u8 *read_chunk(u32 address) {
    address |= self->block->rank << RANK_SHIFT;
    const Block &block = locate("wgmma", address, 16, 16, Scope::BLOCK);
    check_proxy_fence("wgmma", address);
    return block.at(address);
}

void read_operand(const Operand &operand, u32 rows, u8 (*to)[DEPTH_BYTES]) {
    if (operand.descriptor >> 49 & 7) fault(CUDA_ERROR_NOT_SUPPORTED, "a descriptor's base offset is not emulated");
    const Layout layout(operand.descriptor);
    if (operand.k_major) {
        for (u32 row = 0; row < rows; row++)
            for (size_t half = 0; half < 2; half++)
                memcpy(to[row] + 16 * half, read_chunk(layout.k_major(row, half)), 16);
        return;
    }
    for (u32 row = 0; row < rows; row += 8)
        for (size_t k = 0; k < DEPTH_BYTES / 2; k++) {
            const u8 *chunk = read_chunk(layout.mn_major(row, k));
            for (size_t i = 0; i < 8; i++) memcpy(to[row + i] + 2 * k, chunk + 2 * i, 2);
        }
}

// Lane 4r + c of a warp holds four bytes from 4c on, of rows r and r + 8, and then the same from 16 bytes further on.
void read_fragments(Mma &mma) {
    for (size_t thread = 0; thread < 128; thread++)
        for (size_t i = 0; i < 4; i++)
            memcpy(mma.a_bytes[thread / 32 * 16 + i % 2 * 8 + thread % 32 / 4] + i / 2 * 16 + thread % 4 * 4,
                   mma.a_fragments[thread] + i, 4);
}

void read_operands(Mma &mma) {
    if (mma.a_fragments[0])
        read_fragments(mma);
    else
        read_operand(mma.a, ROWS, mma.a_bytes);
    read_operand(mma.b, mma.columns, mma.b_bytes);
}

// Eight rows of an operand, each k of them in one vector.
using Eight = float __attribute__((vector_size(32), aligned(32)));
using Panel = Eight[DEPTH_BYTES];

void decode(Element element, const u8 (*from)[DEPTH_BYTES], u32 rows, Panel *to) {
    const float *values = values_of(element);
    for (u32 row = 0; row < rows; row++) {
        float *lane = reinterpret_cast<float *>(to[row / 8]) + row % 8;
        const u8 *bytes = from[row];
        if (is_8_bit(element))
            for (size_t k = 0; k < DEPTH_BYTES; k++) lane[8 * k] = values[bytes[k]];
        else
            for (size_t k = 0; k < DEPTH_BYTES / 2; k++) lane[8 * k] = values[bytes[2 * k] | bytes[2 * k + 1] << 8];
    }
}

// Products of these types are exact in fp32, so the bits do not depend on whether the host fuses them.
WITH_FMA_CLONE void multiply(const Mma &mma, const Panel *a, const Panel *b) {
    const u32 depth = is_8_bit(mma.a.element) ? DEPTH_BYTES : DEPTH_BYTES / 2;
    for (size_t i = 0; i < ROWS / 8; i++)
        for (size_t j = 0; j < mma.columns / 8; j++) {
            Eight sums[8] = {};
            for (size_t k = 0; k < depth; k++)
                for (size_t row = 0; row < 8; row++)
                    sums[row] += reinterpret_cast<const float *>(&a[i][k])[row] * b[j][k];
            // Of each 8x8 tile, lane 4r + c / 2 of warp i / 2 holds element (r, c).
            for (size_t lane = 0; lane < 32; lane++) {
                float *d = mma.accumulators[i / 2 * 32 + lane] + 4 * j + i % 2 * 2;
                const float *pair = reinterpret_cast<const float *>(sums) + 2 * lane;
                const float first = mma.accumulate ? d[0] : 0, second = mma.accumulate ? d[1] : 0;
                d[0] = first + pair[0];
                d[1] = second + pair[1];
            }
        }
}

void complete(Mma &mma) {
    static Panel a[ROWS / 8], b[MAX_COLUMNS / 8];
    if (!mma.read_early) read_operands(mma);
    decode(mma.a.element, mma.a_bytes, ROWS, a);
    decode(mma.b.element, mma.b_bytes, mma.columns, b);
    multiply(mma, a, b);
}

Warpgroup &own_warpgroup() {
    if (self->index / 128 >= self->block->warpgroups.size())
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "wgmma in an incomplete warpgroup");
    return self->block->warpgroups[self->index / 128];
}

} // namespace

void arch::mma_fence() {
    whole_warp("wgmma.fence", [] { self->warp->mma_fenced = true; });
}

void start_mma(float *accumulators, u32 columns, const u32 *a_fragment, Operand a, Operand b, bool accumulate) {
    Warpgroup &group = own_warpgroup();
    if (!self->warp->mma_fenced) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "wgmma with no wgmma.fence before it");
    const u32 position = self->warp->mmas_issued - group.completed;
    if (position == group.in_flight.size()) {
        Mma &first = group.in_flight.emplace_back();
        first.a = a;
        first.b = b;
        first.columns = columns;
        first.accumulate = accumulate;
        first.read_early = random_below(2);
        first.warps_issued = 0;
    }
    Mma &mma = group.in_flight[position];
    if (mma.a.descriptor != a.descriptor || mma.b.descriptor != b.descriptor || mma.accumulate != accumulate)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the threads of a warpgroup disagree on the operands of a wgmma");
    mma.accumulators[self->index % 128] = accumulators;
    mma.a_fragments[self->index % 128] = a_fragment;
    whole_warp("wgmma.mma_async", [&] {
        self->warp->mmas_issued++;
        if (++mma.warps_issued < 4) return;
        if (mma.read_early) read_operands(mma);
        wake_all(group.waiters);
    });
}

void arch::mma_commit() {
    whole_warp("wgmma.commit_group", [] { self->warp->mma_groups.push_back(self->warp->mmas_issued); });
}

void wait_for_mmas(u32 pending) {
    constexpr const char *INSTRUCTION = "wgmma.wait_group";
    whole_warp(INSTRUCTION, [&] {
        Warpgroup &group = own_warpgroup();
        std::vector<u32> &commits = self->warp->mma_groups;
        if (commits.size() <= pending) return;
        const u32 due = commits[commits.size() - pending - 1];
        commits.erase(commits.begin(), commits.end() - pending);
        while (group.completed < due && group.in_flight[due - 1 - group.completed].warps_issued < 4)
            wait_in(group.waiters, INSTRUCTION);
        if (group.completed < due) linger();
        for (; group.completed < due; group.completed++) {
            complete(group.in_flight.front());
            group.in_flight.pop_front();
        }
    });
}

} // namespace emulator
