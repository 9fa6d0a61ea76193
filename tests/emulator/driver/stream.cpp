// Streams, their capture into graphs, and events on a made-up clock.
#include "driver.h"

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st : emulator::Object {
    bool timed = true, captured = false;
    double recorded_at = -1;
};

namespace emulator {

static double clock_microseconds;

static bool is_default(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}
static CUstream_st::Capture *capture_of(CUstream stream) {
    return is_default(stream) ? nullptr : stream->capture.get();
}
CUcontext context_of(CUstream stream) { return is_default(stream) ? current_context() : stream->context; }

// True if there was such a capture.
template <class Test> static bool invalidate_captures(Test test) {
    bool found = false;
    for (const auto &[handle, object] : objects) {
        auto *stream = dynamic_cast<CUstream>(object.get());
        if (stream && stream->capture && test(*stream)) found = stream->capture->invalidated = true;
    }
    return found;
}

CUresult check_stream(CUstream stream) {
    REQUIRE(is_default(stream) || exists(stream), INVALID_HANDLE);
    if ((!stream || stream == CU_STREAM_LEGACY) && invalidate_captures([](const CUstream_st &other) {
            return other.blocking && other.context == current_context();
        }))
        return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream", "a blocking stream is being captured");
    return CUDA_SUCCESS;
}

CUresult check_no_capture(const char *function) {
    const bool forbidden = invalidate_captures([](const CUstream_st &stream) {
        const CUstream_st::Capture &capture = *stream.capture;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
               (capture.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && capture.thread == std::this_thread::get_id());
    });
    return forbidden ? refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, function, "not during a capture") : CUDA_SUCCESS;
}

// As on a card, a kernel's fault is reported by later calls and not by its launch.
static void execute(const Work &work) {
    clock_microseconds += work.microseconds;
    if (!sticky_error) sticky_error = work.run();
}

CUresult submit(CUstream stream, Work work) {
    TRY(check_stream(stream));
    CUstream_st::Capture *capture = capture_of(stream);
    if (capture && capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (capture)
        capture->work.push_back(std::move(work));
    else
        execute(work);
    return CUDA_SUCCESS;
}

template <class T> static CUresult destroy(T *handle) {
    ENTER(INIT);
    REQUIRE(exists(handle), INVALID_HANDLE);
    objects.erase(handle);
    return sticky_error;
}

} // namespace emulator

using namespace emulator;

CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(CONTEXT);
    *stream = create<CUstream_st>();
    (*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER(CONTEXT);
    TRY(check_stream(stream));
    if (CUstream_st::Capture *capture = capture_of(stream)) capture->invalidated = true;
    REQUIRE(!capture_of(stream), STREAM_CAPTURE_UNSUPPORTED);
    return check_no_capture(__func__);
}

CUresult cuCtxSynchronize() {
    ENTER(CONTEXT);
    if (invalidate_captures([](const CUstream_st &stream) { return stream.context == current_context(); }))
        return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, __func__, "not during a capture");
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(CONTEXT);
    REQUIRE(!is_default(stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(exists(stream), INVALID_HANDLE);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture.reset(new CUstream_st::Capture{mode, std::this_thread::get_id(), false, {}});
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER(CONTEXT);
    *graph = nullptr;
    REQUIRE(exists(stream) && stream->capture, ILLEGAL_STATE);
    const auto capture = std::move(stream->capture);
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id(),
            STREAM_CAPTURE_WRONG_THREAD);
    if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = create<CUgraph_st>();
    (*graph)->work = std::move(capture->work);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    ENTER(CONTEXT);
    REQUIRE(exists(graph), INVALID_VALUE);
    *executable = create<CUgraphExec_st>();
    (*executable)->work = graph->work;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(exists(graph), INVALID_VALUE);
    TRY(check_stream(stream));
    REQUIRE(!capture_of(stream), STREAM_CAPTURE_UNSUPPORTED);
    const bool skip = setting("SKIP_REPLAYS");
    for (const Work &work : graph->work)
        if (skip)
            clock_microseconds += work.microseconds;
        else
            execute(work);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(CONTEXT);
    *event = create<CUevent_st>();
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER(CONTEXT);
    TRY(check_stream(stream));
    REQUIRE(exists(event) && event->context == context_of(stream), INVALID_HANDLE);
    event->captured = capture_of(stream);
    event->recorded_at = clock_microseconds += 0.5;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER(CONTEXT);
    REQUIRE(exists(event), INVALID_HANDLE);
    REQUIRE(!event->captured, CAPTURED_EVENT);
    return check_no_capture(__func__);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(CONTEXT);
    for (CUevent event : {start, end}) {
        REQUIRE(exists(event) && event->timed && event->recorded_at >= 0, INVALID_HANDLE);
        REQUIRE(!event->captured, CAPTURED_EVENT);
    }
    *milliseconds = (end->recorded_at - start->recorded_at) / 1000;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
