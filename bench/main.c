// The list of commands, the flags that each takes, and the help.
#include "bench.h"

#include "base/numbers.h"
#include "scripts.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_CACHE "build/bench.db"

typedef enum {
    SUITES = 1 << 0,
    KEPT_CACHE = 1 << 1, // with the candidates that are tuned into it
    LEVELS = 1 << 2,
    PEERS = 1 << 3,
    RECIPE = 1 << 4,
    EVERY_COMMAND = 1 << 5,
} flag_group;

typedef struct {
    const char *name;
    bsm_bench_command *run;
    unsigned takes;
    const char *summary, *example;
} command;

static const command commands[] = {
    {"compare", bsm_bench_compare, SUITES | KEPT_CACHE | PEERS, "Tune, then race the winners against cuBLAS",
     "block-decode dense --level 2222 -o results.csv"},
    {"overhead", bsm_bench_overhead, LEVELS, "Measure what tuning, preparing and launching cost the host", "--level 0"},
    {"levels", bsm_bench_levels, LEVELS | PEERS, "Tune at several levels from cold, and race their winners and cuBLAS",
     "--dtype bf16 --shape 2048x2048x2048 --level 0 --level 2222"},
    {"recipes", bsm_bench_recipes, RECIPE | KEPT_CACHE | PEERS, "Set an FP8 recipe beside bf16 and the card's peak",
     "--recipe rowwise --generator llama --level 0"},
    {"search", bsm_bench_search, LEVELS, "Race what the shortcuts choose against an exhaustive search",
     "--dtype bf16 --shape 100x4096x4096"},
    {"nvfp4", bsm_bench_nvfp4, KEPT_CACHE | PEERS, "Run SGLang's NVFP4 benchmark on DeepSeek-R1's layers",
     "--format csv"},
    {"per-tensor", bsm_bench_per_tensor, KEPT_CACHE | PEERS, "Run SGLang's benchmark of per-tensor quantization",
     "--level 0 --format csv"},
};

static void add_flags(bsm_flags *flags, unsigned takes, bsm_bench *bench) {
    bsm_request *request = &bench->request;
    const struct {
        flag_group group;
        bsm_flag flag;
    } options[] = {
        {SUITES,
         {"suite", "NAME", "a suite; the words before the first flag are suites too", bsm_set_another, &bench->suites,
          .repeats = true}},
        {SUITES,
         {"output", "FILE.csv", "also write the times here, after every problem", bsm_set_text,
          .target = (void *)&bench->output, .letter = 'o'}},
        {LEVELS,
         {"level", "LEVEL", "a level to tune from cold; may be repeated", bsm_set_another, &bench->levels,
          .repeats = true}},
        {RECIPE,
         {"recipe", "RECIPE", "how FP8 is scaled (default: tensorwise)", bsm_set_choice, &bench->recipe,
          bsm_recipe_names, .choice_count = BSM_RECIPE_COUNT}},
        {RECIPE,
         {"generator", "NAME",
          "the shapes: pow2, pow2_extended (the default), llama, sweep, or custom for the flags above", bsm_set_text,
          .target = (void *)&bench->generator}},
        {RECIPE, {"limit", "N", "take only the first N shapes", bsm_set_count, .target = &bench->limit}},
        {RECIPE,
         {"peak", "TFLOPS", "the card's FP8 peak (default: its datasheet's)", bsm_set_count,
          .target = &bench->peak_tflops}},
        {KEPT_CACHE, {"cache", "FILE", "default: " DEFAULT_CACHE, bsm_set_text, .target = (void *)&request->cache}},
        {KEPT_CACHE,
         {"no_tune", NULL, "time the winners that the cache holds", bsm_set_switch, .target = &bench->no_tune}},
        {KEPT_CACHE,
         {"retune", NULL, "measure again what the cache already holds", bsm_set_switch, .target = &request->retune}},
        {PEERS, {"no_peers", NULL, "leave the peers out", bsm_set_switch, .target = &bench->no_peers}},
        {EVERY_COMMAND,
         {"timing", "HOW", "serving times behind a plain kernel (default: back-to-back, but for the serving suites)",
          bsm_set_choice, &request->method, bsm_method_names, .choice_count = BSM_METHOD_COUNT}},
        {EVERY_COMMAND, {"device", "N", "the GPU to use (default: 0)", bsm_set_count, .target = &request->device}},
        {EVERY_COMMAND,
         {"jobs", "N", "compiling threads (default: one for each core)", bsm_set_count, .target = &request->jobs}},
    };

    bsm_add_problem_flags(flags, &bench->given);
    if (takes & KEPT_CACHE) bsm_add_candidate_flags(flags, &request->candidates);
    bsm_flags_heading(flags, "Options");
    for (int i = 0; i < BSM_COUNT(options); i++)
        if ((takes | EVERY_COMMAND) & options[i].group) bsm_flags_add(flags, options[i].flag);
    bsm_add_format_flag(flags, &request->format);
}

static bsm_status parse(bsm_flags *flags, unsigned takes, bsm_bench *bench, int count, char *const *arguments) {
    const bsm_flag suite = {"suite", .target = &bench->suites};
    for (; takes & SUITES && count > 0 && arguments[0][0] != '-'; count--)
        BSM_TRY(bsm_set_another(&suite, *arguments++));
    return bsm_flags_parse(flags, count, arguments);
}

static void print_help(const command *chosen, const bsm_flags *flags) {
    printf("%s.\n\nUsage:   blocksmith-bench %s%s [FLAGS]\nExample: blocksmith-bench %s %s\n", chosen->summary,
           chosen->name, chosen->takes & SUITES ? " [SUITE]..." : "", chosen->name, chosen->example);
    if (chosen->takes & SUITES)
        printf("Suites:  %s\nServing: %s\n", bsm_builtin_sweep_names("suites").text,
               bsm_builtin_sweep_names("serving").text);
    bsm_flags_help(flags, stdout);
    puts("\nCommands (the first is the default):");
    for (int i = 0; i < BSM_COUNT(commands); i++) printf("  %-10s  %s\n", commands[i].name, commands[i].summary);
}

static int run(const command *chosen, int count, char *const *arguments) {
    bsm_flags flags = {0};
    bsm_bench bench = {.request.cache = DEFAULT_CACHE};
    add_flags(&flags, chosen->takes, &bench);

    bsm_status status = parse(&flags, chosen->takes, &bench, count, arguments);
    int exit_status = bsm_exit_status(status);
    if (status != BSM_OK) {
        bsm_note("%s (see 'blocksmith-bench %s --help')", bsm_last_error(), chosen->name);
    } else if (flags.wants_help) {
        print_help(chosen, &flags);
    } else {
        if (!bench.request.candidates.search) bench.request.candidates.search = BSM_SEARCH_FULL;
        bench.request.method_named = bsm_flag_given(&flags, "timing");
        status = bsm_candidates_open(&bench.request.candidates);
        exit_status = status == BSM_OK ? chosen->run(&bench) : bsm_report(status);
    }

    free(bench.suites.items);
    free(bench.levels.items);
    bsm_problem_flags_free(&bench.given);
    bsm_problem_list_free(&bench.request.problems);
    bsm_candidates_free(&bench.request.candidates);
    return exit_status;
}

static int dispatch(int count, char *const *arguments) {
    for (int i = 0; i < BSM_COUNT(commands) && count > 0; i++)
        if (!strcmp(arguments[0], commands[i].name)) return run(&commands[i], count - 1, arguments + 1);
    return run(&commands[0], count, arguments);
}

int main(int argc, char **argv) { return bsm_main(argc, argv, dispatch); }
