#include "compiler_process.h"

#include "compiler.h"
#include "protocol.h"
#include "search/emit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The source follows, with its final zero.
typedef struct {
    bsm_line arch;
    size_t source_bytes;
} question;

// The cubin's image follows.
typedef struct {
    bsm_status status;
    char message[BSM_MESSAGE_MAX];
    bsm_cubin cubin;
    int64_t peak_bytes;
} answer;

// ---- The helper's side

// getrusage() would count the parent's memory too, from before the exec.
static int64_t own_peak_bytes(void) {
    FILE *status = fopen("/proc/self/status", "re");
    if (!status) return 0;
    int64_t kilobytes = 0;
    for (bsm_line line; fgets(line.text, sizeof line.text, status);) {
        char *figure = line.text;
        const char *name = strsep(&figure, ":");
        if (figure && strcmp(name, "VmHWM") == 0) kilobytes += strtoll(figure, NULL, 10);
        if (figure && strcmp(name, "RssFile") == 0) kilobytes -= strtoll(figure, NULL, 10);
    }
    fclose(status);
    return 1024 * kilobytes;
}

static bool serve_one(void) {
    question asked;
    if (!bsm_receive(BSM_HELPER_SOCKET, &asked, sizeof asked, NULL)) return false;
    char *source = malloc(asked.source_bytes);
    bool connected = source && bsm_receive(BSM_HELPER_SOCKET, source, asked.source_bytes, NULL);
    if (connected) {
        answer given = {0};
        given.status = bsm_compile(source, asked.arch.text, &given.cubin);
        snprintf(given.message, sizeof given.message, "%s", bsm_last_error());
        given.peak_bytes = own_peak_bytes();
        if (given.status != BSM_OK) given.cubin.bytes = 0;
        connected = bsm_send(BSM_HELPER_SOCKET, &given, sizeof given, NULL) &&
                    bsm_send(BSM_HELPER_SOCKET, given.cubin.image, given.cubin.bytes, NULL);
        free(given.cubin.image);
    }
    free(source);
    return connected;
}

void bsm_compiler_main(void) {
    while (serve_one()) continue;
}

// ---- The tuner's side

// False if the process is gone.
static bool exchange(int socket, const char *source, const char *arch, answer *given) {
    const question asked = {bsm_line_of("%s", arch), strlen(source) + 1};
    if (!bsm_send(socket, &asked, sizeof asked, NULL) || !bsm_send(socket, source, asked.source_bytes, NULL) ||
        !bsm_receive(socket, given, sizeof *given, NULL))
        return false;
    if (given->status != BSM_OK) return true;
    given->cubin.image = malloc(given->cubin.bytes);
    if (given->cubin.image && bsm_receive(socket, given->cubin.image, given->cubin.bytes, NULL)) return true;
    free(given->cubin.image);
    return false;
}

// A lost process is the machine's failure, and so condemns no kernel.
static bsm_status compile(bsm_compiler_process *compiler, const char *source, const char *arch, bsm_cubin *cubin) {
    answer given;
    for (int losses = 0;;) {
        if (!compiler->process.pid) BSM_TRY(bsm_helper_start(BSM_COMPILER_COMMAND, &compiler->process));
        if (exchange(compiler->process.socket, source, arch, &given)) break;
        const int ending = bsm_helper_kill(&compiler->process);
        if (++losses == 2)
            return BSM_FAIL(BSM_ERROR_MEMORY, "two compiling processes in a row were lost; the second %s",
                            bsm_ending_text(ending).text);
    }
    compiler->peak_bytes = given.peak_bytes;
    if (given.status != BSM_OK) return BSM_FAIL(given.status, "%s", given.message);
    *cubin = given.cubin;
    return BSM_OK;
}

bsm_status bsm_compile_apart(bsm_compiler_process *compiler, const bsm_kernel *kernel, bsm_cubin *cubin) {
    char *source = NULL;
    BSM_TRY(bsm_emit(kernel, &source));
    const bsm_status status = compile(compiler, source, kernel->arch, cubin);
    free(source);
    return status;
}
