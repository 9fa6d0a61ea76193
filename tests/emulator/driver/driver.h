// The stand-in driver's objects. One lock covers them all, and work runs to its end as soon as it is submitted.
#ifndef BSM_EMULATOR_DRIVER_H
#define BSM_EMULATOR_DRIVER_H

#include "machine/launch.h"

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace emulator {

struct Work {
    double microseconds;
    std::function<CUresult()> run;
};

struct Object {
    CUcontext context = nullptr;
    virtual ~Object() = default;
};

} // namespace emulator

// A context's own `context` is the one whose objects it uses: itself or, for a green context, the primary one.
struct CUctx_st : emulator::Object {};
struct CUgreenCtx_st : CUctx_st {};

struct CUgraph_st : emulator::Object {
    std::vector<emulator::Work> work;
};

struct CUstream_st : emulator::Object {
    bool blocking = false;
    struct Capture {
        CUstreamCaptureMode mode;
        std::thread::id thread;
        bool invalidated;
        std::vector<emulator::Work> work;
    };
    std::unique_ptr<Capture> capture;
};

namespace emulator {

// Every live object, so that a stale or foreign handle is an error and not a crash.
extern std::map<const void *, std::unique_ptr<Object>> objects;
extern std::mutex driver_lock;
extern CUresult sticky_error;

CUcontext current_context(); // For a green context, the primary one.

template <class T> T *create() {
    T *object = new T;
    object->context = current_context();
    objects[object].reset(object);
    return object;
}

template <class T> bool exists(T *handle) {
    const auto found = objects.find(handle);
    return found != objects.end() && dynamic_cast<T *>(found->second.get());
}

enum class Needs { INIT, CONTEXT };
CUresult check_state(Needs needs);

// Says why on standard error, which a real driver would not.
CUresult refuse(CUresult error, const char *function, const char *reason);

// The variable BSM_EMULATOR_`name`, read afresh each time.
long setting(const char *name, long otherwise = 0);
int sm_count();
int capability(); // Such as 90.
u32 shared_bytes_limit();

CUresult check_stream(CUstream stream);
CUcontext context_of(CUstream stream);
CUresult check_no_capture(const char *function); // For calls that a capture forbids. A failure invalidates it.
CUresult submit(CUstream stream, Work work);

} // namespace emulator

#define TRY(call)                                                                                                      \
    if (const CUresult result_ = (call)) return result_
#define REQUIRE(condition, error)                                                                                      \
    if (!(condition)) return emulator::refuse(CUDA_ERROR_##error, __func__, "needs " #condition)
#define ENTER(needs)                                                                                                   \
    const std::lock_guard<std::mutex> lock_(emulator::driver_lock);                                                    \
    TRY(emulator::check_state(emulator::Needs::needs))

// Signatures that cuda.h declares only in some of its versions.
#undef cuCtxCreate
#undef cuEventElapsedTime
extern "C" {
// NOLINTBEGIN(readability-redundant-declaration)
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end);
// NOLINTEND(readability-redundant-declaration)
}

#endif
