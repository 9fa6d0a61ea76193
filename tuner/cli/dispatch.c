// The list of commands, the flags that each takes, and the help.
#include "command.h"

#include "blocksmith.h"
#include "numbers.h"
#include "problem_flags.h"

#include <errno.h>
#include <string.h>

typedef enum {
    PROBLEMS = 1 << 0, // with --arch and --device
    CANDIDATES = 1 << 1,
    CACHE = 1 << 2,
    WORKER = 1 << 3,
    RETUNE = 1 << 4,
    REQUIRE_GPU = 1 << 5,
    LISTING = 1 << 6,
} flag_group;

typedef struct {
    const char *group, *name; // the group is NULL, or the first of two words
    bsm_command *run;
    unsigned takes;
    const char *summary, *example;
} command;

static const command commands[] = {
    {NULL, "tune", bsm_command_tune, PROBLEMS | CANDIDATES | CACHE | WORKER | RETUNE | LISTING,
     "Compile, check and time candidates, and store each problem's winner",
     "--dtype fp8-block --shape 16x4096x7168 --level 2222 --cache tuned.db"},
    {NULL, "space", bsm_command_space, PROBLEMS | CANDIDATES | LISTING, "List the candidates, best estimate first",
     "--dtype fp8-block --shape 4096x4096x7168 --level 0"},
    {NULL, "emit", bsm_command_emit, PROBLEMS | CANDIDATES,
     "Print the CUDA source of a config, or of the cost model's choice",
     "--dtype fp8-block --shape 4096x4096x7168 --config \"sm90_cooperative tile=128x128\""},
    {NULL, "check", bsm_command_check, PROBLEMS | CANDIDATES | WORKER | LISTING,
     "Verify candidates against the reference, without timing them",
     "--dtype fp8-block --shape 129x576x1152 --level 2222"},
    {"cache", "ls", bsm_command_cache_ls, CACHE | LISTING, "List the stored winners", "--cache tuned.db"},
    {"cache", "explain", bsm_command_cache_explain, PROBLEMS | CACHE | LISTING,
     "Show what the runtime would pick for a problem, and why",
     "--dtype fp8-block --shape 24x4096x7168 --cache tuned.db"},
    {NULL, "doctor", bsm_command_doctor, CACHE | REQUIRE_GPU | LISTING,
     "Check the driver, the GPUs, NVRTC and the cache", "--require-gpu"},
};

static bsm_line full_name(const command *chosen) {
    bsm_line name = {0};
    if (chosen->group) bsm_line_add(&name, "%s ", chosen->group);
    bsm_line_add(&name, "%s", chosen->name);
    return name;
}

static void add_flags(bsm_flags *flags, unsigned takes, bsm_request *request, bsm_problem_flags *problems) {
    const struct {
        flag_group group;
        const char *name, *value, *help;
        bsm_flag_setter *set;
        void *target;
    } others[] = {
        {PROBLEMS, "arch", "ARCH", "use no GPU, and work for an architecture such as " BSM_DEFAULT_ARCH, bsm_set_text,
         (void *)&request->arch},
        {PROBLEMS, "device", "N", "the GPU to use (default: 0)", bsm_set_count, &request->device},
        {CACHE, "cache", "FILE", "default: $BLOCKSMITH_CACHE, else blocksmith/cache.db in the XDG cache folder",
         bsm_set_text, (void *)&request->cache},
        {WORKER, "jobs", "N", "compiling threads (default: one for each core)", bsm_set_count, &request->jobs},
        {WORKER, "deadline", "SECONDS", "when one candidate counts as hung (default: from the problem's size)",
         bsm_set_seconds, &request->deadline_s},
        {RETUNE, "retune", NULL, "measure again what the cache already holds", bsm_set_switch, &request->retune},
        {REQUIRE_GPU, "require_gpu", NULL, "fail unless there is a GPU that blocksmith has kernels for", bsm_set_switch,
         &request->require_gpu},
    };

    if (takes & PROBLEMS) bsm_add_problem_flags(flags, problems);
    if (takes & CANDIDATES) bsm_add_candidate_flags(flags, &request->candidates);
    bsm_flags_heading(flags, "Options");
    for (int i = 0; i < BSM_COUNT(others); i++)
        if (takes & others[i].group)
            bsm_flags_add(flags, (bsm_flag){others[i].name, others[i].value, others[i].help, others[i].set,
                                            .target = others[i].target});
    if (takes & LISTING) bsm_add_format_flag(flags, &request->format);
}

// With a group, only its commands.
static void print_overview(const char *group, FILE *out) {
    fputs("blocksmith generates, tunes and caches block-scaled GEMM kernels.\n\n"
          "Usage: blocksmith COMMAND [FLAGS]\n"
          "       blocksmith COMMAND --help\n"
          "       blocksmith --version\n\n"
          "Commands:\n",
          out);
    for (const command *each = commands; each < commands + BSM_COUNT(commands); each++)
        if (!group || (each->group && !strcmp(each->group, group)))
            fprintf(out, "  %-14s  %s\n", full_name(each).text, each->summary);
    fputs("\nThe exit status is 0, 1 for a failure, or 2 for wrong usage.\n", out);
}

static void print_help(const command *chosen, const bsm_flags *flags) {
    const bsm_line name = full_name(chosen);
    printf("%s.\n\nUsage:   blocksmith %s [FLAGS]\nExample: blocksmith %s %s\n", chosen->summary, name.text, name.text,
           chosen->example);
    bsm_flags_help(flags, stdout);
    if (chosen->run == bsm_command_space) bsm_families_help(stdout);
}

// Everything that can be wrong with the request is found here, before a GPU is started or a file is made.
static bsm_status complete_request(unsigned takes, const bsm_flags *flags, const bsm_problem_flags *problems,
                                   bsm_request *request) {
    request->device_named = bsm_flag_given(flags, "device");
    if (request->arch && request->device_named)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--arch uses no GPU, so it cannot go with --device");
    bsm_device device;
    if (request->arch && bsm_device_of_arch(request->arch, &device) != BSM_OK) return BSM_ERROR_ARGUMENT;
    if (takes & CANDIDATES) BSM_TRY(bsm_candidates_open(&request->candidates));
    if (takes & PROBLEMS) BSM_TRY(bsm_read_problems(problems, &request->problems));
    return BSM_OK;
}

static int run(const command *chosen, int count, char *const *arguments) {
    bsm_flags flags = {0};
    bsm_problem_flags problems = {0};
    bsm_request request = {0};
    add_flags(&flags, chosen->takes, &request, &problems);

    bsm_status status = bsm_flags_parse(&flags, count, arguments);
    int exit_status = bsm_exit_status(status);
    if (status != BSM_OK) {
        bsm_note("%s (see 'blocksmith %s --help')", bsm_last_error(), full_name(chosen).text);
    } else if (flags.wants_help) {
        print_help(chosen, &flags);
    } else {
        status = complete_request(chosen->takes, &flags, &problems, &request);
        exit_status = status == BSM_OK ? chosen->run(&request) : bsm_report(status);
    }

    bsm_problem_flags_free(&problems);
    bsm_problem_list_free(&request.problems);
    bsm_candidates_free(&request.candidates);
    return exit_status;
}

static int dispatch(int count, char *const *arguments) {
    if (count > 0 && !strcmp(arguments[0], "--version")) {
        printf("blocksmith %s\n", bsm_version());
        return 0;
    }

    const char *group = NULL;
    for (const command *each = commands; each < commands + BSM_COUNT(commands) && count > 0; each++) {
        if (each->group && strcmp(each->group, arguments[0]) != 0) continue;
        if (each->group) group = each->group;
        const int words = each->group ? 2 : 1;
        if (count >= words && !strcmp(each->name, arguments[words - 1]))
            return run(each, count - words, arguments + words);
    }

    const int position = group ? 1 : 0;
    const char *word = position < count ? arguments[position] : NULL;
    if (word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))) {
        print_overview(group, stdout);
        return 0;
    }
    if (word)
        bsm_note("unknown command '%s%s%s' (see 'blocksmith --help')", group ? group : "", group ? " " : "", word);
    else
        print_overview(group, stderr);
    return bsm_exit_status(BSM_ERROR_ARGUMENT);
}

int bsm_cli_main(int count, char *const *arguments) {
    const int exit_status = dispatch(count, arguments);
    if (fflush(stdout) == 0 && !ferror(stdout)) return exit_status;
    bsm_note("cannot write to standard output: %s", strerror(errno));
    return BSM_MAX(exit_status, 1);
}
