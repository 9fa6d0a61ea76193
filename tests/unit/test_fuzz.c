// Our parsers on mutated texts: each is refused with a reason, or accepted as something that reads back the same.
// BSM_FUZZ_SEED gives other texts, and BSM_FUZZ_FACTOR that many times more.
#include "../expect.h"
#include "store_fixture.h"

#include "lookup.h"
#include "model/model.h"
#include "shapes_file.h"
#include "stored.h"

typedef struct {
    char bytes[2048];
    size_t length;
} sample;

static void replace(sample *s, size_t at, size_t removed, const char *inserted, size_t length) {
    if (s->length - removed + length >= sizeof s->bytes) return;
    memmove(s->bytes + at + length, s->bytes + at + removed, s->length - at - removed + 1);
    memcpy(s->bytes + at, inserted, length);
    s->length += length - removed;
}

static void mutate(sample *s, const char *donor, uint64_t *seed) {
    static const char *const tokens[] = {
        "0",     "1",   "-1", "7",  "64", "256",  "1073741824", "2147483648",  "9223372036854775808",
        "1e999", "nan", "x",  "=",  ":",  " ",    "\t",         "\n",          "\r",
        ",",     ";",   "\"", "\\", "#",  "%s%n", "\xff\xfe",   "\xef\xbb\xbf"};
    const size_t at = bsm_random(seed) % (s->length + 1), left = s->length - at;
    const char *token = tokens[bsm_random(seed) % BSM_COUNT(tokens)], *piece = donor + bsm_random(seed) % strlen(donor);
    const size_t span = bsm_random(seed) % 400;
    switch (bsm_random(seed) % 6) {
    case 0:
        replace(s, at, left > 0, &(char){(char)span}, 1);
        break;
    case 1:
        replace(s, at, BSM_MIN(left, span % 12), "", 0);
        break;
    case 2:
        replace(s, at, 0, piece, BSM_MIN(strlen(piece), span));
        break;
    case 3:
        replace(s, at, 0, token, strlen(token));
        break;
    default: { // the next number, which is the likeliest change to leave a text valid
        const size_t number = at + strcspn(s->bytes + at, "0123456789");
        replace(s, number, strspn(s->bytes + number, "0123456789"), token, strlen(token));
    }
    }
}

static uint64_t setting(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 1;
}

// Returns whether the text was accepted.
typedef bool parser(const char *text, size_t length);

static void fuzz(parser *parse, const char *const *valid, int count, int rounds) {
    for (int i = 0; i < count; i++)
        if (!parse(valid[i], strlen(valid[i]))) give_up("\"%s\" is refused: %s", valid[i], bsm_last_error());

    uint64_t seed = setting("BSM_FUZZ_SEED") << 32, accepted = 0;
    const uint64_t total = (uint64_t)rounds * setting("BSM_FUZZ_FACTOR");
    for (uint64_t round = 0; round < total; round++) {
        sample s = {0};
        replace(&s, 0, 0, valid[round % count], strlen(valid[round % count]));
        do mutate(&s, valid[bsm_random(&seed) % count], &seed);
        while (bsm_random(&seed) % 2);

        char *exact = malloc(s.length + 1); // so that the sanitizer sees a read past the end
        memcpy(exact, s.bytes, s.length + 1);
        bsm_set_error("%s", "");
        if (parse(exact, s.length))
            accepted++;
        else if (!*bsm_last_error())
            give_up("\"%s\" is refused without a reason", s.bytes);
        free(exact);
    }
    assert_in_range(accepted, total / 100, total - total / 100); // or else the mutations test one path only
}

static void expect_reads_back(const bsm_problem *problem) {
    const bsm_line text = bsm_problem_text(problem);
    const bsm_problem again = problem_of("%s", text.text);
    assert_string_equal(bsm_problem_text(&again).text, text.text);
}

// What is accepted goes on to the generator, which must take it or refuse it as calmly.
static void generate(const bsm_problem *problem, const bsm_config *config) {
    const bsm_device device = h100();
    bsm_kernel kernel;
    bsm_cubin_key key;
    if (bsm_resolve(problem, &device, config, &kernel) == BSM_OK) expect_ok(bsm_kernel_key(&kernel, &key));
}

static bool parse_problem(const char *text, size_t length) {
    (void)length;
    bsm_problem problem;
    if (bsm_problem_parse(text, &problem) != BSM_OK) return false;
    expect_reads_back(&problem);
    bsm_config config;
    expect_ok(bsm_config_parse("sm90_cooperative tile=128x128", &config));
    generate(&problem, &config);
    return true;
}

TEST(problem_texts) {
    static const char *const valid[] = {
        "scaled_mm fp8-block 16x4096x7168 out=fp32 a_scales=column constant_b=1",
        "scaled_mm fp8-row:fp8-row-e5m2 1x128x128 bias=vector fast_accum=1 sm_limit=64",
        "bmm fp16 33x65x129 groups=8 b_layout=column unaligned_ab=1 unaligned_d=1",
        "grouped_masked bf16:nvfp4 32x512x256 groups=8 capacity=128 b_scales=128x4 histogram=60/4/1/0",
    };
    fuzz(parse_problem, valid, BSM_COUNT(valid), 10000);
}

static bool parse_config(const char *text, size_t length) {
    (void)length;
    bsm_config config, again;
    if (bsm_config_parse(text, &config) != BSM_OK) return false;
    expect_ok(bsm_config_parse(bsm_config_text(&config).text, &again));
    assert_memory_equal(&again, &config, sizeof config);
    const bsm_problem problem = problem_of("scaled_mm fp8-block 128x4096x7168");
    generate(&problem, &config);
    return true;
}

TEST(config_texts) {
    static const char *const valid[] = {
        "sm90_cooperative tile=128x160 stages=5 cluster=2x1 band=8",
        "sm90_pingpong tile=64x160 stages=4",
        "sm90_swap tile=8x64 split=3 stages=4",
    };
    fuzz(parse_config, valid, BSM_COUNT(valid), 10000);
}

static bool parse_csv(const char *text, size_t length) {
    unlink("shapes.csv"); // overwriting would wait for the disk
    write_file("shapes.csv", text, length);
    const bsm_draft defaults = {0};
    bsm_problem_list list = {0};
    bsm_line ignored = {0};
    const bool accepted = bsm_read_shapes_file("shapes.csv", &defaults, &list, &ignored) == BSM_OK;
    if (!accepted) expect_in(bsm_last_error(), "shapes.csv");
    for (int i = 0; i < list.count; i++) expect_reads_back(&list.problems[i]);
    bsm_problem_list_free(&list);
    return accepted;
}

TEST(csv_files) {
    static const char *const valid[] = {
        "Shapes\r\nLayer;M;N;K;dtype\r\n\"q \"\"proj\"\"\";16;4'096;7168,0;fp8-block\r\n\r\nhead;1;1.280e+03;64;BF16\r\n",
        "shape,dtype,Fast accum\n# decode\n1x128x128,fp8-row,yes\n",
        "problem\nmm bf16 1x2x3\nscaled_mm fp8-block 16x4096x7168 out=fp32\n",
    };
    fuzz(parse_csv, valid, BSM_COUNT(valid), 500);
}

static bool parse_model(const char *text, size_t length) {
    static bsm_model model;
    unlink("config.json");
    write_file("config.json", text, length);
    const int ranks = 1 << length % 3;
    if (bsm_read_model("config.json", &(bsm_deployment){.tp = ranks, .dp = 1, .ep = 1}, &model) != BSM_OK) return false;
    for (int i = 0; i < model.count; i++) {
        bsm_problem problem;
        if (bsm_layer_problem(&model.layers[i], 16384, &problem) == BSM_OK) expect_reads_back(&problem);
    }
    return true;
}

#define SIZES                                                                                                          \
    "\"num_hidden_layers\":2,\"hidden_size\":256,\"vocab_size\":999,\"num_attention_heads\":8,"                        \
    "\"intermediate_size\":768,\"num_local_experts\":8,\"num_experts_per_tok\":2,\"quantization_config\":"

TEST(model_configs) {
    static const char *const valid[] = {
        "{\"model_type\":\"gpt_oss\"," SIZES "{\"quant_method\":\"mxfp4\",\"ignore\":[\"*.1.*\",\"re:.*\\\\d+\"]}}",
        "{\"model_type\":\"deepseek_v3\"," SIZES "{\"quant_method\":\"fp8\",\"weight_block_size\":[128,128]},"
        "\"q_lora_rank\":96,\"kv_lora_rank\":64,\"qk_nope_head_dim\":64,\"qk_rope_head_dim\":8,\"v_head_dim\":8,"
        "\"moe_intermediate_size\":64,\"n_shared_experts\":1,\"first_k_dense_replace\":1}",
    };
    fuzz(parse_model, valid, BSM_COUNT(valid), 300);
}

static bsm_store *scratch;

static bool parse_export(const char *text, size_t length) {
    FILE *memory = fmemopen((void *)text, length, "r");
    assert_ok(bsm_merge_begin(scratch, bsm_stored_key_today));
    const bool accepted = bsm_merge_text(scratch, memory, "a.txt");
    fclose(memory);
    if (!accepted) {
        expect_in(bsm_store_error(), "'a.txt' cannot be imported");
        bsm_set_error("%s", bsm_store_error());
        return false;
    }
    assert_ok(bsm_merge_commit(scratch));
    char *exported = export_of(scratch);
    assert_ok(import_into(scratch, exported, strlen(exported)));
    char *again = export_of(scratch);
    assert_string_equal(again, exported);
    free(exported);
    free(again);
    bsm_store_summary left;
    assert_ok(bsm_store_prune(scratch, &(bsm_prune_options){bsm_stored_key_today, .winners_only = true}, &left));
    return true;
}

#define PLACE "\tmm bf16 Mx128x128 out=bf16\t16\tsm_90a\tH100\tsm90_swap tile=16x64\t"

TEST(exports) {
    static const char *const valid[] = {
        "blocksmith cache export 1\nwinner" PLACE "2.5\t0.25\t11\tkey\t99\nmeasurement" PLACE
        "2.5\t0\t3\tkey\t9\nend\n",
        "blocksmith cache export 1\r\n# note\r\nfailure" PLACE "check\twrong\\tat\\n\\\\\tkey\t99\r\nend\r\n",
    };
    scratch = open_store(CACHE, true);
    fuzz(parse_export, valid, BSM_COUNT(valid), 400);
    bsm_store_close(scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(problem_texts),
        cmocka_unit_test(config_texts),
        STORE_TEST(csv_files),
        STORE_TEST(model_configs),
        STORE_TEST(exports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
