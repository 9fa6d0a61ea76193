#include "command.h"

int main(int argc, char **argv) { return bsm_main(argc, argv, bsm_cli_dispatch); }
