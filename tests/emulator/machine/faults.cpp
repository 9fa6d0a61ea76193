// Turns a kernel's mistakes, the host's signals among them, into a message and an error code.
#include "machine.h"

#include <algorithm>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <pthread.h>

namespace emulator {
namespace {

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
struct sigaction previous_actions[NSIG];
pthread_t launching_thread;
CUresult outcome;

void on_signal(int signal, siginfo_t *info, void *) {
    if (!pthread_equal(pthread_self(), launching_thread)) {
        sigaction(signal, &previous_actions[signal], nullptr); // Not ours. It recurs, and meets its own handler.
        return;
    }
    if (signal == SIGFPE) fault(CUDA_ERROR_LAUNCH_FAILED, "an integer division by zero");
    // Kernels are compiled to trap on a misaligned pointer.
    if (signal == SIGILL || signal == SIGTRAP)
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access through a pointer");
    if (is_allocated(info->si_addr, 1)) check_previous_kernel_ended("a load or store", Access::WRITE);
    fault_out_of_bounds("a load or store", info->si_addr);
}

bool waits_alike(const Thread &a, const Thread &b) { return a.waits_at == b.waits_at && a.waits_on == b.waits_on; }

void describe_waits(const Block &block) {
    for (auto first = block.threads.begin(), next = first; first != block.threads.end(); first = next) {
        next = std::find_if(first, block.threads.end(), [&](const Thread &t) { return !waits_alike(*first, t); });
        fprintf(stderr, "  block %u, threads %u-%u: ", block.index, first->index, next[-1].index);
        fprintf(stderr, first->waits_at ? "waiting at %s" : "exited", first->waits_at);
        if (const Barrier *barrier = first->waits_on)
            fprintf(stderr, " on shared offset %td, whose phase %u lacks %u of %u arrivals and %d bytes",
                    block.at(barrier->address) - block.shared, barrier->phase, barrier->pending_arrivals,
                    barrier->arrivals, barrier->pending_bytes);
        fputc('\n', stderr);
    }
}

} // namespace

CUresult catch_faults(void (*body)()) {
    // Installed for each launch, because test frameworks and sanitizers have handlers of their own.
    constexpr size_t SIGNAL_STACK_BYTES = 128 << 10;
    static const stack_t signal_stack = {map_scratch(SIGNAL_STACK_BYTES), 0, SIGNAL_STACK_BYTES};
    stack_t previous_stack;
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER; // The handler never returns to unblock its signal.
    launching_thread = pthread_self();
    sigaltstack(&signal_stack, &previous_stack);
    for (const int signal : SIGNALS) sigaction(signal, &action, &previous_actions[signal]);

    outcome = CUDA_SUCCESS;
    body();

    for (const int signal : SIGNALS) sigaction(signal, &previous_actions[signal], nullptr);
    sigaltstack(&previous_stack, nullptr);
    return outcome;
}

bool faulted() { return outcome != CUDA_SUCCESS; }

void fault(CUresult error, const char *format, ...) {
    fprintf(stderr, "emulator: kernel %s", cluster.launch->name);
    if (self) fprintf(stderr, ", block %u, thread %u", self->block->index, self->index);
    fputs(": ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    outcome = error;
    end_cluster();
}

void fault_out_of_bounds(const char *what, const void *address) {
    constexpr CUresult ERROR = CUDA_ERROR_ILLEGAL_ADDRESS;
    const u8 *byte = static_cast<const u8 *>(address);
    if (const Allocation *near = nearest_allocation(address))
        fault(ERROR, "%s at %p is out of bounds: offset %td of an allocation of %td bytes", what, address,
              byte - near->begin, near->end - near->begin);
    const u32 shared_bytes = cluster.launch->shared_bytes;
    if (self && size_t(byte - self->block->shared) < shared_bytes + (64 << 10))
        fault(ERROR, "%s is out of bounds: offset %td of %u bytes of shared memory", what, byte - self->block->shared,
              shared_bytes);
    fault(ERROR, "%s at %p is out of bounds: near no allocation", what, address);
}

void fault_deadlock() {
    fprintf(stderr, "emulator: kernel %s: deadlock\n", cluster.launch->name);
    for (u32 rank = 0; rank < cluster.launch->cluster_size; rank++) describe_waits(cluster.blocks[rank]);
    outcome = CUDA_ERROR_LAUNCH_FAILED;
    end_cluster();
}

} // namespace emulator
