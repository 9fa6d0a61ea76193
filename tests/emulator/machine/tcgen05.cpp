// Tensor memory, and the copies and block-scaled MMAs of one block that use it. They run in the order of their issue,
// which is more than a card promises, and only when a commit's late event leaves them no choice.
#include "machine.h"
#include "numbers.h"

#include <cmath>
#include <cstring>

namespace emulator {
namespace {

constexpr u32 LANES = 128, COLUMNS = 512, DEPTH_BYTES = 32;
constexpr CUresult ILLEGAL = CUDA_ERROR_ILLEGAL_INSTRUCTION;

u32 field(u64 bits, int first, int count) { return bits >> first & ((1ULL << count) - 1); }

// The first of `count` columns of one lane.
u32 *cells(const char *instruction, u32 address, u32 lane, u32 count) {
    TensorMemory &memory = self->block->tensor;
    const u32 column = field(address, 0, 16);
    lane += address >> 16;
    if (lane >= LANES || column < memory.first_column || column + count > memory.first_column + memory.columns)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s reaches %u columns from %u of lane %u, outside its tensor memory",
              instruction, count, column, lane);
    return &memory.cells[lane * COLUMNS + column];
}

// 16 bytes of a K-major row, through a shared memory descriptor.
const u8 *read_unit(const char *instruction, u64 descriptor, u32 row, u32 unit) {
    const u32 mode = field(descriptor, 61, 3), span = mode ? 256 >> mode / 2 : 16;
    if (field(descriptor, 46, 3) != 1 || field(descriptor, 53, 8))
        fault(ILLEGAL, "%s: a descriptor's fixed bits are wrong", instruction);
    if (mode % 2 || field(descriptor, 49, 4))
        fault(CUDA_ERROR_NOT_SUPPORTED, "%s: that swizzle, base offset or stride mode is not emulated", instruction);
    const u32 start = 16 * field(descriptor, 0, 14), leading = 16 * field(descriptor, 16, 14);
    const u32 stride = 16 * field(descriptor, 32, 14);
    const u32 address = swizzle(start + row % 8 * span + row / 8 * stride + unit * (mode ? 16 : leading), span);
    const Block &block = locate(instruction, address, 16, 16, Scope::BLOCK);
    check_proxy_fence(instruction, address);
    return block.at(address);
}

// An instruction descriptor of the block-scaled kinds.
struct Shape {
    u32 rows, columns, scale_ids[2];
    Element elements[2];
    bool has_e8m0;

    Shape(u32 bits, u32 scale_count)
        : rows(128 * field(bits, 27, 2)),
          columns(8 * field(bits, 17, 6)), scale_ids{field(bits, 29, 2), field(bits, 4, 2)},
          has_e8m0(field(bits, 23, 1)) {
        if (bits & 0x8701E04F) fault(ILLEGAL, "tcgen05.mma: descriptor %#x is reserved, sparse or transposed", bits);
        if (rows != LANES || columns < 8 || columns > 256) fault(ILLEGAL, "tcgen05.mma of %ux%u", rows, columns);
        if (!has_e8m0 && scale_count != 4) fault(ILLEGAL, "tcgen05.mma takes ue4m3 only with scale_vec::4X");
        for (int side = 0; side < 2; side++) {
            const u32 type = field(bits, 7 + 3 * side, 3);
            if (scale_count == 1 ? type > 1 : type != 1) fault(ILLEGAL, "tcgen05.mma with element type %u", type);
            if (scale_ids[side] % scale_count) fault(ILLEGAL, "tcgen05.mma with scale ID %u", scale_ids[side]);
            elements[side] = scale_count > 1 ? Element::E2M1 : type ? Element::E5M2 : Element::E4M3;
        }
    }
};

void read_row(u64 descriptor, Element element, u32 row, float (&to)[2 * DEPTH_BYTES]) {
    const float *values = values_of(element);
    for (u32 unit = 0, k = 0; unit < DEPTH_BYTES / 16; unit++) {
        const u8 *bytes = read_unit("tcgen05.mma", descriptor, row, unit);
        for (u32 i = 0; i < 16; i++) {
            to[k++] = values[element == Element::E2M1 ? bytes[i] & 15 : bytes[i]];
            if (element == Element::E2M1) to[k++] = values[bytes[i] >> 4];
        }
    }
}

// Each quarter of the lanes reads its own copy, where row r has lane r % 32 of column r / 32.
double scale_of(const TensorMma &mma, const Shape &shape, int side, u32 quarter, u32 row, u32 block) {
    const u32 word = *cells("tcgen05.mma", mma.scales[side] + row / 32, 32 * quarter + row % 32, 1);
    const u8 code = word >> 8 * (shape.scale_ids[side] + block);
    if (!shape.has_e8m0) return values_of(Element::E4M3)[code & 0x7F];
    return code == 0xFF ? NAN : std::ldexp(1.0, code - 127);
}

void multiply(const TensorMma &mma) {
    const Shape shape(mma.instruction, mma.scale_count);
    const u32 length = (mma.scale_count > 1 ? 2 : 1) * DEPTH_BYTES / mma.scale_count;
    static float a[2 * DEPTH_BYTES], b[256][2 * DEPTH_BYTES];
    static double b_scales[256][4];
    for (u32 n = 0; n < shape.columns; n++) read_row(mma.operands[1], shape.elements[1], n, b[n]);
    for (u32 m = 0; m < shape.rows; m++) {
        read_row(mma.operands[0], shape.elements[0], m, a);
        u32 *sums = cells("tcgen05.mma", mma.sums, m, shape.columns);
        if (!mma.accumulate) memset(sums, 0, shape.columns * sizeof *sums);
        for (u32 block = 0; block < mma.scale_count; block++) {
            const double a_scale = scale_of(mma, shape, 0, m / 32, m, block);
            for (u32 n = 0; n < shape.columns; n++) {
                if (m % 32 == 0) b_scales[n][block] = scale_of(mma, shape, 1, m / 32, n, block);
                float sum = 0;
                for (u32 k = block * length; k < (block + 1) * length; k++) sum += a[k] * b[n][k];
                sum = __builtin_bit_cast(float, sums[n]) + float(sum * a_scale * b_scales[n][block]);
                sums[n] = __builtin_bit_cast(u32, sum);
            }
        }
    }
}

} // namespace

// The columns are the last ones, so that a kernel cannot take their address for 0.
void arch::allocate_tensor_memory(u32 address_at, u32 columns) {
    whole_warp("tcgen05.alloc", [&] {
        TensorMemory &memory = self->block->tensor;
        if (columns < 32 || columns > COLUMNS || columns & (columns - 1))
            fault(ILLEGAL, "tcgen05.alloc of %u columns", columns);
        if (!memory.cells.empty()) fault(ILLEGAL, "tcgen05.alloc after relinquish_alloc_permit");
        memory.cells.assign(size_t(LANES) * COLUMNS, POISON * 0x01010101U);
        memory.first_column = COLUMNS - columns;
        memory.columns = columns;
        *static_cast<u32 *>(shared_pointer(address_at, 4, Access::WRITE)) = memory.first_column;
    });
}

void arch::free_tensor_memory(u32 address, u32 columns) {
    whole_warp("tcgen05.dealloc", [&] {
        TensorMemory &memory = self->block->tensor;
        if (address != memory.first_column || columns != memory.columns)
            fault(ILLEGAL, "tcgen05.dealloc of %u columns at %#x, which were not allocated", columns, address);
        if (memory.done < memory.started.size()) fault(ILLEGAL, "tcgen05.dealloc with work in flight");
        memory.columns = 0;
    });
}

void arch::load_tensor_memory(float (&v)[8], u32 from) {
    whole_warp("tcgen05.ld", [] {});
    if (from >> 16 != self->index / 32 % 4 * 32)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "tcgen05.ld from lane %u, which is another warp's", from >> 16);
    memcpy(v, cells("tcgen05.ld", from, self->lane(), 8), sizeof v);
}

void arch::copy_to_tensor_memory(u32 to, u64 from) {
    self->block->tensor.started.emplace_back([=] {
        for (u32 lane = 0; lane < LANES; lane++)
            memcpy(cells("tcgen05.cp", to, lane, 4), read_unit("tcgen05.cp", from, lane % 32, 0), 16);
    });
}

void start_tensor_mma(const TensorMma &mma) {
    self->block->tensor.started.emplace_back([mma] { multiply(mma); });
}

void arch::tensor_commit(u32 barrier) {
    find_barrier("tcgen05.commit", barrier, Scope::BLOCK);
    later([barrier, count = self->block->tensor.started.size()] {
        TensorMemory &memory = self->block->tensor;
        while (memory.done < count) memory.started[memory.done++]();
        update_barrier(find_barrier("tcgen05.commit", barrier, Scope::BLOCK), 1, 0);
    });
}

} // namespace emulator
