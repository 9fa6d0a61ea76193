// Chooses what runs next. A warp's ready lanes run one after another, each until it has to wait; then a seeded choice
// picks another warp or, rarely, an event. Waiting threads cost nothing until they are woken.
#include "machine.h"

#include <utility>

namespace emulator {

Cluster cluster;
Thread *self;
Place place;

namespace {

struct Event {
    Thread *issuer;
    std::function<void()> happen;
};

Fibre host, abandoned;
u64 random_state;
u32 odds_against_event; // While a warp is ready.
std::vector<Warp *> ready_warps, ready_stragglers;
std::vector<Event> events;
Event running_event;

struct {
    Warp *warp;
    u32 lanes;
    bool descending;
} turn;

template <class T> T take_any(std::vector<T> &items) {
    std::swap(items[random_below(items.size())], items.back());
    T item = std::move(items.back());
    items.pop_back();
    return item;
}

void start_turn() {
    while (ready_warps.empty() || (!events.empty() && random_below(odds_against_event) == 0)) {
        if (!events.empty()) {
            running_event = take_any(events);
            self = running_event.issuer;
            running_event.happen();
        } else if (!ready_stragglers.empty()) {
            ready_warps.push_back(take_any(ready_stragglers));
        } else if (cluster.previous_kernel_running) {
            end_previous_kernel();
        } else {
            fault_deadlock();
        }
    }
    Warp *warp = take_any(ready_warps);
    warp->queued = false;
    turn = {warp, warp->ready, random_below(2) == 0};
}

void switch_to_next(Fibre &from) {
    while (!turn.lanes) start_turn();
    const int lane = turn.descending ? 31 - __builtin_clz(turn.lanes) : __builtin_ctz(turn.lanes);
    turn.lanes &= ~(1U << lane);
    turn.warp->ready &= ~(1U << lane);
    self = &turn.warp->lanes[lane];
    place.thread.x = self->index;
    place.block.x = self->block->index;
    if (&from != &self->fibre) switch_fibre(from, self->fibre);
}

// Fair choices keep warps nearly in step, which hides races. So a warp, a warpgroup or a block, or none, runs only
// when nothing else can.
void choose_stragglers() {
    std::vector<Warp> &warps = cluster.blocks[random_below(cluster.launch->cluster_size)].warps;
    constexpr u32 SIZES[] = {0, 0, 0, 1, 4, MAX_THREADS / 32};
    const u32 size = SIZES[random_below(std::size(SIZES))], chosen = random_below(warps.size());
    for (u32 i = 0; size && i < warps.size(); i++) warps[i].straggles = i / size == chosen / size;
}

} // namespace

void seed_scheduler(u64 seed) { random_state = seed * 0x9e3779b97f4a7c15; }

u32 random_below(u32 limit) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * limit >> 32;
}

void schedule(void (*thread_main)()) {
    ready_warps.clear();
    ready_stragglers.clear();
    events.clear();
    turn = {};
    odds_against_event = random_below(4) ? 1024 : 8;
    choose_stragglers();
    size_t slot = 0;
    for (u32 rank = 0; rank < cluster.launch->cluster_size; rank++) {
        Block &block = cluster.blocks[rank];
        for (Thread &thread : block.threads) prepare_fibre(thread.fibre, slot++, thread_main);
        // Blocks start at different times, so that one may find another's barriers not yet initialised.
        later([&block] {
            for (Warp &warp : block.warps) wake(warp, warp.live);
        });
    }
    switch_to_next(host);
}

void end_cluster() {
    switch_fibre(abandoned, host);
    __builtin_unreachable();
}

void suspend() { switch_to_next(self->fibre); }

void wake(Warp &warp, u32 lanes) {
    warp.ready |= lanes;
    if (lanes && !std::exchange(warp.queued, true)) (warp.straggles ? ready_stragglers : ready_warps).push_back(&warp);
}

void wait_in(Waiters &waiters, const char *instruction) {
    self->waits_at = instruction;
    waiters.push_back(self);
    suspend();
}

void wake_all(Waiters &waiters) {
    for (const Thread *thread : waiters) wake(*thread->warp, 1U << thread->lane());
    waiters.clear();
}

void later(std::function<void()> event) { events.push_back({self, std::move(event)}); }

void linger() {
    later([] { wake(*self->warp, 1U << self->lane()); });
    suspend();
}

} // namespace emulator
