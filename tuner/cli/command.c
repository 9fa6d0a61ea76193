#include "command.h"

#include "base/numbers.h"
#include "driver.h"
#include "file.h"
#include "helper.h"
#include "lookup.h"
#include "stored.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int bsm_main(int argc, char *const *argv, bsm_dispatcher *dispatch) {
    bsm_serve_if_helper(argc, argv);
    const int exit_status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout)) return exit_status;
    bsm_note("cannot write to standard output: %s", strerror(errno));
    return BSM_MAX(exit_status, 1);
}

int bsm_report(bsm_status status) {
    if (status != BSM_OK) bsm_note("%s", bsm_last_error());
    return bsm_exit_status(status);
}

int bsm_finish_listing(const bsm_request *request, bsm_table *listing, int exit_status) {
    const bool shown = exit_status == 0 || listing->count > 0;
    const bsm_status status = shown ? bsm_table_write(listing, request->format, stdout) : BSM_OK;
    bsm_table_free(listing);
    return status == BSM_OK ? exit_status : bsm_report(status);
}

static void note_failure(const bsm_problem *problem) {
    const bsm_line name = bsm_problem_text(problem);
    if (strstr(bsm_last_error(), name.text))
        bsm_note("%s", bsm_last_error());
    else
        bsm_note("%s: %s", name.text, bsm_last_error());
}

static bool fails_the_rest(bsm_status status, bool any_succeeded) {
    // A script that has never worked is broken; one that has may just not suit this problem.
    if (status == BSM_ERROR_ARGUMENT) return !any_succeeded;
    return status == BSM_ERROR_CACHE || status == BSM_ERROR_NO_COMPILER || status == BSM_ERROR_NO_DRIVER;
}

void bsm_queue_work(bsm_queue *queue, bsm_problem_task *task, void *context) {
    while (queue->taken < queue->list->count && queue->stopped_by == BSM_OK) {
        const bsm_problem *problem = &queue->list->problems[queue->taken++];
        const bsm_status status = task(context, problem);
        queue->any_succeeded |= status == BSM_OK;
        if (status == BSM_OK) continue;
        note_failure(problem);
        queue->failures++;
        if (fails_the_rest(status, queue->any_succeeded)) queue->stopped_by = status;
    }
}

int bsm_queue_finish(const bsm_queue *queue) {
    if (queue->stopped_by != BSM_OK) return bsm_exit_status(queue->stopped_by);
    if (queue->failures > 0 && queue->list->count > 1)
        bsm_note("%d of %d problems failed", queue->failures, queue->list->count);
    return queue->failures > 0;
}

int bsm_for_each_problem(const bsm_request *request, bsm_problem_task *task, void *context) {
    bsm_queue queue = {.list = &request->problems};
    bsm_queue_work(&queue, task, context);
    return bsm_queue_finish(&queue);
}

bsm_status bsm_describe_gpu(int ordinal, bsm_device *device) {
    int count;
    CUdevice handle;
    BSM_TRY(bsm_driver_load());
    BSM_TRY(BSM_CU(DeviceGetCount, &count));
    if (ordinal >= count)
        return BSM_FAIL(BSM_ERROR_NO_DRIVER, "there is no GPU %d: this machine shows %d", ordinal, count);
    BSM_TRY(BSM_CU(DeviceGet, &handle, ordinal));
    return bsm_describe_device(handle, device);
}

bsm_status bsm_device_to_describe(const bsm_request *request, bsm_device *device) {
    if (request->arch) return bsm_device_of_arch(request->arch, device);
    const bsm_status status = bsm_describe_gpu(request->device, device);
    if (status != BSM_ERROR_NO_DRIVER || request->device_named) return status;
    bsm_note("there is no GPU here, so this is for --arch " BSM_DEFAULT_ARCH);
    return bsm_device_of_arch(BSM_DEFAULT_ARCH, device);
}

bsm_status bsm_cache_path(const bsm_request *request, bsm_path *path) {
    if (!request->cache) return bsm_store_status(bsm_store_default_path(path->text, sizeof path->text));
    if (snprintf(path->text, sizeof path->text, "%s", request->cache) >= (int)sizeof path->text)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the path after --cache is too long");
    return BSM_OK;
}

bsm_status bsm_open_cache(const bsm_request *request, bsm_cache_use use, bsm_store **store) {
    bsm_path path;
    *store = NULL;
    BSM_TRY(bsm_cache_path(request, &path));
    const bool missing = access(path.text, F_OK) != 0 && errno == ENOENT;
    if (missing && use == BSM_CONSULT && !request->cache) {
        bsm_note("%s does not exist yet; 'blocksmith tune' makes it", path.text);
        return BSM_OK;
    }
    const bool writable = use == BSM_CREATE || (use == BSM_CHANGE && !missing);
    return bsm_store_status(bsm_store_open(path.text, writable, store));
}

bsm_status bsm_write_output(const bsm_request *request, bsm_text_writer *writer) {
    char *text = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&text, &length);
    if (!memory) return BSM_OUT_OF_MEMORY();
    bsm_status status = writer(request, memory);
    const bool cut_short = ferror(memory);
    if ((fclose(memory) != 0 || cut_short) && status == BSM_OK) status = BSM_OUT_OF_MEMORY();

    const bool to_file = request->output && strcmp(request->output, "-") != 0;
    if (status == BSM_OK && to_file) status = bsm_write_file(request->output, text, length);
    if (status == BSM_OK && !to_file) fwrite(text, 1, length, stdout);
    free(text);
    return status;
}

void bsm_table_change(bsm_table *table, bsm_timing before, bsm_timing after) {
    bsm_table_number(table, before.time_us > 0 ? before.time_us : NAN, 2);
    bsm_table_number(table, after.time_us > 0 ? after.time_us : NAN, 2);
    bsm_table_number(table, bsm_are_comparable(before, after) ? 100 * (after.time_us / before.time_us - 1) : NAN, 1);
}

void bsm_table_method(bsm_table *table, bsm_timing timing) {
    bsm_table_text(table, timing.time_us > 0 ? bsm_method_names[timing.method] : NULL);
}

void bsm_table_time(bsm_table *table, double time_us, double spread_us) {
    bsm_table_number(table, time_us > 0 ? time_us : NAN, 2);
    bsm_table_number(table, time_us > 0 ? spread_us : NAN, 2);
}

void bsm_table_rates(bsm_table *table, const bsm_problem *problem, double time_us) {
    bsm_table_number(table,
                     time_us > 0 && !bsm_is_conversion(problem) ? bsm_problem_flops(problem) / time_us / 1e6 : NAN, 1);
    bsm_table_number(table, time_us > 0 ? bsm_problem_bytes(problem) / time_us / 1e3 : NAN, 0);
}
