#include "blas_library.h"

#include "base/numbers.h"
#include "cli/command.h"

#include <dlfcn.h>
#include <stdlib.h>

bsm_status bsm_blas_status(const bsm_blas *blas, cublasStatus_t result, const char *call) {
    if (result == CUBLAS_STATUS_SUCCESS) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s gave %s", call, blas->GetStatusName(result));
}

// An empty `toolkit` leaves the search to the system.
static void *open_library(const char *toolkit, const char *name, int major) {
    bsm_path path;
    snprintf(path.text, sizeof path.text, "%s%slib%s.so.%d", toolkit, toolkit[0] ? "/lib64/" : "", name, major);
    return dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
}

// The handle of libcublas also finds the symbols of libcublasLt, on which it depends. That one is loaded first, since
// the system would not look for it in a toolkit's folder.
static bsm_status find_libraries(void **library) {
    const char *const toolkits[] = {"", getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (int major = 13; major >= 12; major--)
        for (int i = 0; i < BSM_COUNT(toolkits); i++)
            if (toolkits[i] && open_library(toolkits[i], "cublasLt", major) &&
                (*library = open_library(toolkits[i], "cublas", major)))
                return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "libcublas and libcublasLt (.so.13 or .so.12) are not on the library path, "
                                           "nor under lib64 in $CUDA_HOME or /usr/local/cuda");
}

static bsm_status find_functions(bsm_blas *blas, void *library) {
    const struct {
        const char *name;
        void **address;
    } functions[] = {
#define BSM_NAME_BLAS(name) {"cublas" #name, (void **)&blas->name},
        BSM_BLAS_FUNCTIONS(BSM_NAME_BLAS)
#undef BSM_NAME_BLAS
    };
    for (int i = 0; i < BSM_COUNT(functions); i++)
        if (!(*functions[i].address = dlsym(library, functions[i].name)))
            return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "this cuBLAS has no %s", functions[i].name);
    return BSM_OK;
}

static bsm_status start(bsm_blas *blas) {
    void *library = NULL;
    BSM_TRY(find_libraries(&library));
    BSM_TRY(find_functions(blas, library));
    BSM_TRY(BSM_BLAS(blas, Create_v2, &blas->handle));
    BSM_TRY(BSM_BLAS(blas, LtCreate, &blas->lt_handle));
    BSM_TRY(BSM_CU(MemAlloc, &blas->workspace, BSM_BLAS_WORKSPACE_BYTES));
    // In this order, because setting the stream drops the workspace.
    BSM_TRY(BSM_BLAS(blas, SetStream_v2, blas->handle, blas->stream));
    BSM_TRY(BSM_BLAS(blas, SetWorkspace_v2, blas->handle, (void *)blas->workspace, BSM_BLAS_WORKSPACE_BYTES));
    const size_t version = blas->LtGetVersion();
    bsm_note("the peers are cuBLAS %zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
    return BSM_OK;
}

bsm_status bsm_blas_open(CUstream stream, bsm_blas **blas) {
    *blas = calloc(1, sizeof **blas);
    if (!*blas) return BSM_OUT_OF_MEMORY();
    (*blas)->stream = stream;
    const bsm_status status = start(*blas);
    if (status == BSM_OK) return BSM_OK;
    bsm_blas_close(*blas);
    *blas = NULL;
    return status;
}

void bsm_blas_close(bsm_blas *blas) {
    if (!blas) return;
    if (blas->lt_handle) blas->LtDestroy(blas->lt_handle);
    if (blas->handle) blas->Destroy_v2(blas->handle);
    if (blas->workspace) bsm_cu.MemFree(blas->workspace);
    free(blas);
}
