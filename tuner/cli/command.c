#include "command.h"

#include "driver.h"
#include "lookup.h"

#include <math.h>
#include <string.h>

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

int bsm_for_each_problem(const bsm_request *request, bsm_problem_task *task, void *context) {
    const bsm_problem_list *list = &request->problems;
    int failures = 0;
    for (int i = 0; i < list->count; i++) {
        const bsm_status status = task(context, &list->problems[i]);
        if (status == BSM_OK) continue;
        note_failure(&list->problems[i]);
        if (fails_the_rest(status, failures < i)) return bsm_exit_status(status);
        failures++;
    }
    if (failures > 0 && list->count > 1) bsm_note("%d of %d problems failed", failures, list->count);
    return failures > 0;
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

void bsm_table_time(bsm_table *table, double time_us, double spread_us) {
    bsm_table_number(table, time_us > 0 ? time_us : NAN, 2);
    bsm_table_number(table, time_us > 0 ? spread_us : NAN, 2);
}

void bsm_table_rates(bsm_table *table, const bsm_problem *problem, double time_us) {
    bsm_table_number(table, time_us > 0 ? bsm_problem_flops(problem) / time_us / 1e6 : NAN, 1);
    bsm_table_number(table, time_us > 0 ? bsm_problem_bytes(problem) / time_us / 1e3 : NAN, 0);
}
