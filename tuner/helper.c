#include "helper.h"

#include "protocol.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// A helper is spawned, because the forked child of a process that has used CUDA or threads cannot use them.
bsm_status bsm_helper_start(const char *command, bsm_helper *helper) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return BSM_FAIL(BSM_ERROR_MEMORY, "cannot make a socket for blocksmith %s: %s", command, strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], BSM_HELPER_SOCKET);
    char *arguments[] = {"blocksmith", (char *)command, NULL};
    const int error = posix_spawn(&helper->pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    helper->socket = ends[0];
    if (!error) return BSM_OK;
    close(ends[0]);
    helper->pid = 0;
    return BSM_FAIL(BSM_ERROR_MEMORY, "cannot start blocksmith %s: %s", command, strerror(error));
}

int bsm_helper_kill(bsm_helper *helper) {
    int ending = 0;
    kill(helper->pid, SIGKILL);
    while (waitpid(helper->pid, &ending, 0) < 0 && errno == EINTR) continue;
    close(helper->socket);
    helper->pid = 0;
    return ending;
}

void bsm_helper_stop(bsm_helper *helper) {
    if (!helper->pid) return;
    // A helper leaves at the end of its input, which lets a memory checker finish its report.
    char nothing = 0;
    shutdown(helper->socket, SHUT_WR);
    bsm_receive(helper->socket, &nothing, 1, &(double){10});
    bsm_helper_kill(helper);
}

bsm_line bsm_ending_text(int ending) {
    return WIFSIGNALED(ending) ? bsm_line_of("died: %s", strsignal(WTERMSIG(ending)))
                               : bsm_line_of("exited with status %d", WEXITSTATUS(ending));
}

void bsm_serve_if_helper(int argc, char *const *argv) {
    const bool is_worker = argc == 2 && strcmp(argv[1], BSM_WORKER_COMMAND) == 0;
    const bool is_compiler = argc == 2 && strcmp(argv[1], BSM_COMPILER_COMMAND) == 0;
    if (!is_worker && !is_compiler) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL); // a hung kernel or a long compile must not outlive a killed tuner
    (is_worker ? bsm_worker_main : bsm_compiler_main)();
    exit(EXIT_SUCCESS);
}
