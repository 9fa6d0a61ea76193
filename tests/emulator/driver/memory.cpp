// Allocations, copies and tensor maps.
#include "machine/memory.h"
#include "driver.h"

#include <cstring>

using namespace emulator;

static u8 *pointer(CUdeviceptr address) { return reinterpret_cast<u8 *>(address); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER(CONTEXT);
    TRY(check_no_capture(__func__));
    REQUIRE(bytes > 0, INVALID_VALUE);
    *address = reinterpret_cast<CUdeviceptr>(allocate(bytes, current_context()));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER(CONTEXT);
    TRY(check_no_capture(__func__));
    if (address && !deallocate(pointer(address)))
        return refuse(CUDA_ERROR_INVALID_VALUE, __func__, "not an allocation");
    return CUDA_SUCCESS;
}

// Submits `write` once the device ranges are known to be allocated. A graph's replay checks them again.
template <class Write>
static CUresult transfer(CUstream stream, CUdeviceptr first, CUdeviceptr second, size_t bytes, Write write) {
    ENTER(CONTEXT);
    if (!bytes) return CUDA_SUCCESS;
    const auto in_bounds = [=] { return is_allocated(pointer(first), bytes) && is_allocated(pointer(second), bytes); };
    REQUIRE(in_bounds(), INVALID_VALUE);
    const auto execute = [=] {
        if (!in_bounds()) return refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a graph's copy", "its memory was freed");
        write();
        return CUDA_SUCCESS;
    };
    return submit(stream, {1, execute});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return transfer(stream, to, to, bytes, [=] { memcpy(pointer(to), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return transfer(stream, from, from, bytes, [=] { memcpy(to, pointer(from), bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return transfer(stream, to, from, bytes, [=] { memmove(pointer(to), pointer(from), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return transfer(stream, to, to, bytes, [=] { memset(pointer(to), value, bytes); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    REQUIRE(to % 4 == 0, INVALID_VALUE);
    return transfer(stream, to, to, 4 * count, [=] { std::fill_n(reinterpret_cast<u32 *>(to), count, value); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return cuMemcpyHtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return cuMemcpyDtoHAsync(to, from, bytes, nullptr); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
    return cuMemsetD8Async(to, value, bytes, nullptr);
}
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
    return cuMemsetD32Async(to, value, count, nullptr);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                const cuuint64_t *size, const cuuint64_t *stride, const cuuint32_t *box,
                                const cuuint32_t *step, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    constexpr u32 ELEMENT_BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2}; // By CUtensorMapDataType.
    ENTER(CONTEXT);
    REQUIRE(reinterpret_cast<size_t>(encoded) % 64 == 0, INVALID_VALUE);
    REQUIRE(base && reinterpret_cast<size_t>(base) % 16 == 0, INVALID_VALUE);
    REQUIRE(rank >= 1 && rank <= 5, INVALID_VALUE);
    REQUIRE(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, INVALID_VALUE);
    REQUIRE(type < std::size(ELEMENT_BYTES) && !interleave && !fill, NOT_SUPPORTED);

    TensorMap map = {TensorMap::MAGIC, static_cast<u8 *>(base), rank, ELEMENT_BYTES[type], 16U << swizzle, {}, {}, {}};
    for (u32 i = 0; i < rank; i++) {
        REQUIRE(size[i] >= 1 && size[i] <= 1ULL << 32, INVALID_VALUE);
        REQUIRE(i == 0 || (stride[i - 1] % 16 == 0 && stride[i - 1] < 1ULL << 40), INVALID_VALUE);
        REQUIRE(box[i] >= 1 && box[i] <= 256, INVALID_VALUE);
        REQUIRE(step[i] >= 1 && step[i] <= 8, INVALID_VALUE);
        REQUIRE(step[i] == 1, NOT_SUPPORTED);
        if (i >= std::size(map.box)) continue; // The instructions refuse such a rank.
        map.box[i] = box[i];
        map.size[i] = size[i];
        map.stride[i] = i ? stride[i - 1] : map.element_bytes;
    }
    const u32 box_row_bytes = box[0] * map.element_bytes;
    REQUIRE(box_row_bytes % 16 == 0, INVALID_VALUE);
    REQUIRE(!swizzle || box_row_bytes <= map.swizzle_bytes, INVALID_VALUE);

    static_assert(sizeof map <= sizeof *encoded);
    u8 bytes[sizeof *encoded] = {};
    memcpy(bytes, &map, sizeof map);
    memcpy(static_cast<void *>(encoded), bytes, sizeof bytes);
    return CUDA_SUCCESS;
}
