// `report`: a cache as one HTML page.
#include "command.h"

#include "report/report.h"

#include <string.h>

static bsm_status write_report(const bsm_request *request, FILE *page) {
    const bsm_model_flags *given = request->model_flags;
    bsm_path path;
    bsm_store *store;
    bsm_standings standings;
    BSM_TRY(bsm_cache_path(request, &path));
    BSM_TRY(bsm_open_cache(request, BSM_READ, &store));
    const bsm_reported_model of = {&given->model, &given->batches, store};
    bsm_status status = bsm_standings_load(store, &standings);
    if (status == BSM_OK) status = bsm_write_page(&standings, basename(path.text), &of, page);
    bsm_store_close(store);
    bsm_standings_free(&standings);
    return status;
}

int bsm_command_report(const bsm_request *request) { return bsm_report(bsm_write_output(request, write_report)); }
