// What the stand-in NVRTC gives for a cubin: this mark, then the path of a host library, then a zero byte.
#ifndef BSM_EMULATOR_CUBIN_H
#define BSM_EMULATOR_CUBIN_H

#include <string_view>

namespace emulator {

constexpr std::string_view CUBIN_MARK = "\177blocksmith emulator:";
constexpr const char *ENTRY_PREFIX = "bsm_emulator_entry_";

} // namespace emulator

#endif
