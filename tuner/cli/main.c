#include "command.h"
#include "tune.h"

#include <string.h>

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], BSM_WORKER_COMMAND)) return bsm_worker_main();
    return bsm_cli_main(argc - 1, argv + 1);
}
