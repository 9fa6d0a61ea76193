// The list of commands, the flags that each takes, and the help.
#include "command.h"

#include "base/numbers.h"
#include "blocksmith.h"
#include "problem_flags.h"

#include <stdlib.h>
#include <string.h>

typedef enum {
    PROBLEMS = 1 << 0, // with --arch and --device
    CANDIDATES = 1 << 1,
    CACHE = 1 << 2,
    WORKER = 1 << 3,
    RETUNE = 1 << 4,
    REQUIRE_GPU = 1 << 5,
    LISTING = 1 << 6,
    SHARD = 1 << 7,
    FILES = 1 << 8,
    OUTPUT = 1 << 9,
    COVERAGE = 1 << 10,
    PRUNING = 1 << 11,
    JOBS = 1 << 12,
    ALL_WINNERS = 1 << 13,
    BUDGET = 1 << 14,
    OWN_PROBLEMS = 1 << 15, // for when none is given
    MODEL = 1 << 16,        // which is optional, and takes the problems' fields
} flag_group;

typedef struct {
    const char *group, *name; // the group is NULL, or the first of two words
    bsm_command *run;
    unsigned takes;
    const char *summary, *example;
} command;

static const command commands[] = {
    {NULL, "tune", bsm_command_tune, PROBLEMS | CANDIDATES | CACHE | WORKER | SHARD | BUDGET | RETUNE | LISTING,
     "Compile, check and time candidates, and store each problem's winner",
     "--dtype fp8-block --shape 16x4096x7168 --level 2222 --cache tuned.db"},
    {NULL, "shapes", bsm_command_shapes, PROBLEMS | LISTING, "List a model's GEMMs, or any other problems",
     "--model config.json --tp 8"},
    {NULL, "space", bsm_command_space, PROBLEMS | CANDIDATES | LISTING, "List the candidates, best estimate first",
     "--dtype fp8-block --shape 4096x4096x7168 --level 0"},
    {NULL, "emit", bsm_command_emit, PROBLEMS | CANDIDATES,
     "Print the CUDA source of a config, or of the cost model's choice",
     "--dtype fp8-block --shape 4096x4096x7168 --config \"sm90_cooperative tile=128x128\""},
    {NULL, "check", bsm_command_check, PROBLEMS | OWN_PROBLEMS | CANDIDATES | WORKER | LISTING,
     "Verify candidates against the reference; with no problem, report on the card",
     "--dtype fp8-block --shape 129x576x1152 --level 2222"},
    {"cache", "ls", bsm_command_cache_ls, CACHE | LISTING, "List the stored winners", "--cache tuned.db"},
    {"cache", "explain", bsm_command_cache_explain, PROBLEMS | CACHE | LISTING,
     "Show what the runtime would pick for a problem, and why",
     "--dtype fp8-block --shape 24x4096x7168 --cache tuned.db"},
    {"cache", "cover", bsm_command_cache_cover, PROBLEMS | CACHE | COVERAGE | LISTING,
     "Fail unless every problem has a built kernel", "--model config.json --tp 8 --m-range 1..16384 --cache tuned.db"},
    {"cache", "merge", bsm_command_cache_merge, FILES | CACHE | LISTING, "Merge other caches into this one",
     "tuned.shard-*.db --cache tuned.db"},
    {"cache", "diff", bsm_command_cache_diff, FILES | LISTING, "List the winners in which two caches differ",
     "old.db new.db"},
    {"cache", "export", bsm_command_cache_export, CACHE | OUTPUT, "Write the results as text, without the cubins",
     "--cache tuned.db -o tuned.txt"},
    {"cache", "import", bsm_command_cache_import, FILES | CACHE | JOBS | LISTING,
     "Merge exported texts into the cache, and compile the winners", "tuned.txt --cache tuned.db"},
    {"cache", "build", bsm_command_cache_build, CACHE | JOBS, "Compile the winners that lack a cubin, with no GPU",
     "--cache tuned.db"},
    {"cache", "retune", bsm_command_cache_retune, CACHE | WORKER | ALL_WINNERS | LISTING,
     "Retime the best few configs of each stale winner, and report regressions", "--cache tuned.db"},
    {"cache", "prune", bsm_command_cache_prune, CACHE | PRUNING | LISTING,
     "Remove the losers' cubins and what is out of date", "--cache tuned.db --dry-run"},
    {NULL, "report", bsm_command_report, MODEL | CACHE | OUTPUT, "Write the winners and their plots as one HTML page",
     "--model config.json --tp 8 --cache tuned.db -o report.html"},
    {NULL, "doctor", bsm_command_doctor, CACHE | REQUIRE_GPU | LISTING,
     "Check the driver, the GPUs, NVRTC and the cache", "--require-gpu"},
};

static bsm_line full_name(const command *chosen) {
    return chosen->group ? bsm_line_of("%s %s", chosen->group, chosen->name) : bsm_line_of("%s", chosen->name);
}

static void add_flags(bsm_flags *flags, unsigned takes, bsm_request *request, bsm_problem_flags *problems) {
    const struct {
        unsigned groups;
        const char *name, *value, *help;
        bsm_flag_setter *set;
        void *target;
    } others[] = {
        {PROBLEMS, "arch", "ARCH",
         "use no GPU, and work for an architecture or card, such as " BSM_DEFAULT_ARCH " or h100", bsm_set_text,
         (void *)&request->arch},
        {PROBLEMS | WORKER, "device", "N", "the GPU to use (default: 0)", bsm_set_count, &request->device},
        {WORKER, "devices", "all|LIST", "share the work among all GPUs, or those of a list such as 0,2", bsm_set_text,
         (void *)&request->devices},
        {SHARD, "shard", "I/N", "take share I of N, from 0, into a file of its own (default: from Slurm or MPI)",
         bsm_set_text, (void *)&request->shard},
        {CACHE, "cache", "FILE", "default: $BLOCKSMITH_CACHE, else blocksmith/cache.db in the XDG cache folder",
         bsm_set_text, (void *)&request->cache},
        {WORKER | JOBS, "jobs", "N", "compiling processes (default: one for each core)", bsm_set_count, &request->jobs},
        {WORKER, "deadline", "TIME", "when one candidate counts as hung (default: from the problem's size)",
         bsm_set_seconds, &request->deadline_s},
        {BUDGET, "budget", "TIME", "stop after about this long, such as 90s, 5m or 2h; a rerun goes on",
         bsm_set_seconds, &request->budget_s},
        {RETUNE, "retune", NULL, "measure again what the cache already holds", bsm_set_switch, &request->retune},
        {ALL_WINNERS, "all", NULL, "current winners too, as after a new driver", bsm_set_switch, &request->all},
        {COVERAGE, "m_range", "FIRST..LAST", "every M in this range, or with --model every batch size", bsm_set_text,
         (void *)&request->m_range},
        {COVERAGE, "measured", NULL, "count only kernels that were timed, on this kind of card unless --arch is given",
         bsm_set_switch, &request->measured},
        {COVERAGE, "max_ratio", "N", "count only kernels that were tuned within a factor N of the M they serve",
         bsm_set_count, &request->max_ratio},
        {PRUNING, "winners_only", NULL, "also remove every measurement and failure", bsm_set_switch,
         &request->winners_only},
        {PRUNING, "dry_run", NULL, "only count what would go", bsm_set_switch, &request->dry_run},
        {REQUIRE_GPU, "require_gpu", NULL, "fail unless there is a GPU that blocksmith has kernels for", bsm_set_switch,
         &request->require_gpu},
    };

    if (takes & PROBLEMS) bsm_add_problem_flags(flags, problems);
    if (takes & MODEL) {
        bsm_flags_heading(flags, "A model, whose steps the page then shows first");
        bsm_add_model_and_field_flags(flags, problems);
    }
    if (takes & CANDIDATES) bsm_add_candidate_flags(flags, &request->candidates);
    bsm_flags_heading(flags, "Options");
    for (int i = 0; i < BSM_COUNT(others); i++)
        if (takes & others[i].groups)
            bsm_flags_add(flags, (bsm_flag){others[i].name, others[i].value, others[i].help, others[i].set,
                                            .target = others[i].target});
    if (takes & (RETUNE | ALL_WINNERS))
        bsm_flags_add(flags,
                      (bsm_flag){"timing", "HOW",
                                 takes & RETUNE
                                     ? "serving, the default, times short problems behind a plain kernel"
                                     : "retime by this method every winner that has another (default: each by its own)",
                                 bsm_set_choice, &request->method, bsm_method_names, .choice_count = BSM_METHOD_COUNT});
    if (takes & OUTPUT)
        bsm_flags_add(flags, (bsm_flag){"output", "FILE", "default: standard output", bsm_set_text,
                                        (void *)&request->output, .letter = 'o'});
    if (takes & FILES) flags->files = &request->files;
    if (takes & LISTING) bsm_add_format_flag(flags, &request->format);
}

// With a group, only its commands.
static void print_overview(const char *group, FILE *out) {
    fputs("blocksmith generates, tunes and caches block-scaled GEMM kernels.\n\n"
          "Usage: blocksmith COMMAND [FLAGS]\n"
          "       blocksmith help COMMAND\n"
          "       blocksmith --version\n\n"
          "Commands:\n",
          out);
    for (const command *each = commands; each < commands + BSM_COUNT(commands); each++)
        if (!group || (each->group && !strcmp(each->group, group)))
            fprintf(out, "  %-14s  %s\n", full_name(each).text, each->summary);
    fputs("\nThe exit status is 0, 1 for a failure, or 2 for wrong usage.\n", out);
}

static int print_help(const command *chosen, const bsm_flags *flags, const bsm_request *request) {
    const bsm_line name = full_name(chosen);
    printf("%s.\n\nUsage:   blocksmith %s %s[FLAGS]\nExample: blocksmith %s %s\n", chosen->summary, name.text,
           chosen->takes & FILES ? "FILE... " : "", name.text, chosen->example);
    bsm_flags_help(flags, stdout);
    if (chosen->run != bsm_command_space) return 0;
    bsm_device device;
    const bsm_status status = bsm_device_to_describe(request, &device);
    if (status == BSM_OK) bsm_families_help(&device, stdout);
    return bsm_report(status);
}

// Everything that can be wrong with the request is found here, before a GPU is started or a file is made.
static bsm_status complete_request(unsigned takes, const bsm_flags *flags, bsm_problem_flags *problems,
                                   bsm_request *request) {
    request->device_named = bsm_flag_given(flags, "device");
    request->method_named = bsm_flag_given(flags, "timing");
    if ((request->arch != NULL) + request->device_named + (request->devices != NULL) > 1)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "pass only one of --device, --devices and --arch, which uses no GPU");
    if (takes & FILES && request->files.count == 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "no file is given");
    if (request->arch) BSM_TRY(bsm_canonical_arch(request->arch, &request->arch));
    if (takes & CANDIDATES) BSM_TRY(bsm_candidates_open(&request->candidates));
    if (takes & (OWN_PROBLEMS | MODEL) && problems->sources.count == 0 && !problems->default_set) {
        if (request->devices || request->candidates.script_path)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "--devices and --space need problems; a report is on one --device");
        return bsm_check_model_flags(&problems->model_flags);
    }
    if (takes & MODEL && problems->sources.count == 0)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a report shows the whole cache, so %s applies only to --model",
                        bsm_flag_text(problems->default_set).text);
    if (takes & (PROBLEMS | MODEL)) BSM_TRY(bsm_read_problems(problems, &request->problems));
    request->candidates.are_for_model = problems->model_flags.model.count > 0;
    return BSM_OK;
}

static int run(const command *chosen, bool wants_help, int count, char *const *arguments) {
    bsm_flags flags = {0};
    bsm_problem_flags problems = {0};
    bsm_request request = {.model_flags = &problems.model_flags, .method = BSM_SERVING};
    request.problems.omits_rivals = chosen->takes & COVERAGE;
    add_flags(&flags, chosen->takes, &request, &problems);

    bsm_status status = bsm_flags_parse(&flags, count, arguments);
    int exit_status = bsm_exit_status(status);
    if (status != BSM_OK) {
        bsm_note("%s (see 'blocksmith %s --help')", bsm_last_error(), full_name(chosen).text);
    } else if (flags.wants_help || wants_help) {
        exit_status = print_help(chosen, &flags, &request);
    } else {
        status = complete_request(chosen->takes, &flags, &problems, &request);
        exit_status = status == BSM_OK ? chosen->run(&request) : bsm_report(status);
    }

    bsm_problem_flags_free(&problems);
    bsm_problem_list_free(&request.problems);
    bsm_candidates_free(&request.candidates);
    free(request.files.items);
    return exit_status;
}

// `word` stands where a command should, and may be NULL.
static int answer_without_command(const char *group, const char *word, bool wants_help) {
    if (word ? !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help") : wants_help) {
        print_overview(group, stdout);
        return 0;
    }
    if (word)
        bsm_note("unknown command '%s%s%s' (see 'blocksmith --help')", group ? group : "", group ? " " : "", word);
    else
        print_overview(group, stderr);
    return bsm_exit_status(BSM_ERROR_ARGUMENT);
}

int bsm_cli_dispatch(int count, char *const *arguments) {
    if (count > 0 && !strcmp(arguments[0], "--version")) {
        printf("blocksmith %s\n", bsm_version());
        return 0;
    }

    const bool wants_help = count > 1 && !strcmp(arguments[0], "help");
    count -= wants_help;
    arguments += wants_help;
    const char *group = NULL;
    for (const command *each = commands; each < commands + BSM_COUNT(commands) && count > 0; each++) {
        if (each->group && strcmp(each->group, arguments[0]) != 0) continue;
        if (each->group) group = each->group;
        const int words = each->group ? 2 : 1;
        if (count >= words && !strcmp(each->name, arguments[words - 1]))
            return run(each, wants_help, count - words, arguments + words);
    }

    const int position = group ? 1 : 0;
    return answer_without_command(group, position < count ? arguments[position] : NULL, wants_help);
}
