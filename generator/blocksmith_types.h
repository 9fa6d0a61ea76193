/* The plain data of blocksmith's API. Programs include blocksmith.h, which includes this.
 *
 * A struct that starts with `size` may gain fields at its end. Set `size` to its sizeof and leave what you do not
 * name zero, as a designated initialiser does: zero is the default, except for addmm's alpha and beta. An enum may
 * gain values, so treat a status that you do not know as a failure. */
#ifndef BLOCKSMITH_TYPES_H
#define BLOCKSMITH_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BSM_API __attribute__((visibility("default")))

typedef enum bsm_status {
    BSM_OK = 0,
    BSM_ERROR_ARGUMENT = 1,    /* an argument is wrong; the message names it */
    BSM_ERROR_UNSUPPORTED = 2, /* well formed, but no kernel computes it on this device */
    BSM_ERROR_NOT_FOUND = 3,   /* the cache has no kernel that the options allow */
    BSM_ERROR_CACHE = 4,       /* the cache file cannot be used */
    BSM_ERROR_NO_DRIVER = 5,   /* no CUDA driver, or no GPU */
    BSM_ERROR_NO_COMPILER = 6, /* a kernel must be compiled, and NVRTC is missing */
    BSM_ERROR_COMPILE = 7,
    BSM_ERROR_CUDA = 8, /* a driver call failed */
    BSM_ERROR_MEMORY = 9
} bsm_status;

/* Why this thread's last call failed, if it did. The thread's next call may change the text, even if it succeeds.
 * The text is for people; programs should go by the status. */
BSM_API const char *bsm_last_error(void);

/* A GEMM computes D[m, n] from A[m, k] and B[n, k], or D[m, n / 2] with a gate. A conversion makes D[m, k] of A[m, k],
 * and its n is 0. */
typedef enum bsm_op {
    BSM_OP_SCALED_MM = 1, /* D = dequantized A x dequantized B^T */
    BSM_OP_MM = 2,        /* D = A x B^T */
    BSM_OP_ADDMM = 3,     /* D = alpha A x B^T + beta C */
    BSM_OP_BMM = 4,       /* one mm for each of `groups` */

    /* One B for each of `groups`, in any format. bsm_operands.routing says which rows of A meet which B. */
    BSM_OP_GROUPED_CONTIGUOUS = 5, /* routing[m]: each row's group, or -1 for padding */
    BSM_OP_GROUPED_MASKED = 6,     /* routing[groups]: how many rows of each group's A and D count */
    BSM_OP_GROUPED_OFFSETS = 7,    /* routing[groups]: where each group ends along the side that is `cut` */

    /* The conversions. The problem's `a` is the quantized format, in which FP8_BLOCK means 128x128. */
    BSM_OP_QUANTIZE = 8,        /* a -> d, d_scales and any global_scale or zero_points */
    BSM_OP_DEQUANTIZE = 9,      /* a, a_scales and any global_scale or zero_points -> d */
    BSM_OP_CONVERT_SCALES = 10, /* a_scales -> d_scales, in another layout; m and k are those of the elements */

    /* Weights of [m, k] to and from BSM_PACKED. The problem's `a` and `b` are those of the GEMM that takes them. */
    BSM_OP_PACK = 11,   /* a, a_scales and any zero_points -> d */
    BSM_OP_UNPACK = 12, /* a -> d, d_scales and any zero_points */

    /* The layers take 16-bit tokens A[m, k] through an inner width of n to D[m, k]. Their dtype is that of their two
     * GEMMs. The first one's weights are b, and the second one's down. docs/layers.md has their options. */
    BSM_OP_MLP = 13,
    BSM_OP_MOE = 14, /* with `groups` experts, of which expert_ids[m, top_k] names each token's */

    /* Conversions round a layer of experts. So is quantize with a top_k, which sorts the tokens by expert. */
    BSM_OP_ROUTE = 15,   /* logits a[m, k] and any bias c[k] -> expert_ids and the weights d, both [m, top_k] */
    BSM_OP_COMBINE = 16, /* the experts' rows a, positions and expert_weights -> d */

    /* The GEMMs of experts for a few tokens, which M counts. They read expert_ids, and need no sort. */
    BSM_OP_EXPERT_UP = 17,   /* a[m, k] -> d, with a row for each of a token's experts */
    BSM_OP_EXPERT_DOWN = 18, /* a, with such rows, and expert_weights -> their products' weighted sum d[m, n] */

    BSM_OP_SORT = 19 /* expert_ids -> routing, positions and row_tokens; n and k are 0 */
} bsm_op;

/* How moe brings the tokens to their experts. By default that depends on their number, as docs/layers.md says. */
typedef enum bsm_design {
    BSM_DESIGN_FASTEST = 0,
    BSM_DESIGN_SORTED = 1,   /* each token is copied to a row of each of its experts */
    BSM_DESIGN_UNSORTED = 2, /* the GEMMs read the ids */
    BSM_DESIGN_GATHERED = 3  /* only the choices are sorted, and the first GEMM gathers its rows */
} bsm_design;

/* An operand's element type and the block of elements that shares a scale. FP8 is e4m3 unless named. Scales
 * are fp32, except in the microscaled formats and in INT4. */
typedef enum bsm_format {
    BSM_FORMAT_BF16 = 1,
    BSM_FORMAT_FP16 = 2,
    BSM_FORMAT_FP8_BLOCK = 3, /* 1x128 as A, 128x128 as B */
    BSM_FORMAT_FP8_1X128 = 4, /* 1x128 as B too */
    BSM_FORMAT_FP8_TENSOR = 5,
    BSM_FORMAT_FP8_TENSOR_E5M2 = 6,
    BSM_FORMAT_FP8_ROW = 7,
    BSM_FORMAT_FP8_ROW_E5M2 = 8,
    BSM_FORMAT_MXFP8 = 9, /* an e8m0 scale for each 32 */
    BSM_FORMAT_MXFP8_E5M2 = 10,
    BSM_FORMAT_MXFP4 = 11, /* e2m1, the even element in a byte's low half; an e8m0 scale for each 32 */
    BSM_FORMAT_NVFP4 = 12, /* e2m1 likewise; an e4m3 scale for each 16, and a global scale */

    /* Weights only. A value is (code - zero point) * scale, with codes from 0 to 15 that lie like MXFP4's. The scales
     * have the problem's 16-bit type: that of A, or else of D, or else bf16. */
    BSM_FORMAT_INT4_G128 = 13,
    BSM_FORMAT_INT4_G64 = 14,
    BSM_FORMAT_INT4_G32 = 15,
    BSM_FORMAT_INT4_ROW = 16
} bsm_format;

/* The type of elements that are not quantized. */
typedef enum bsm_data_type {
    BSM_TYPE_DEFAULT = 0, /* fp16 for a GEMM whose A is fp16, else bf16 */
    BSM_TYPE_BF16 = 1,
    BSM_TYPE_FP16 = 2,
    BSM_TYPE_FP32 = 3
} bsm_data_type;

/* How a matrix of [rows, columns] lies in memory. For operands and their scales, the columns run along K. */
typedef enum bsm_layout {
    BSM_ROW_MAJOR = 0,
    BSM_COLUMN_MAJOR = 1, /* 16-bit operands, and fp32 block scales */
    BSM_SHUFFLED = 2,     /* microscaled weights, whose rows and scales lie in TensorRT-LLM's order */
    BSM_TILED_128X4 = 3,  /* microscales in tiles of 128 rows by 4, as CUTLASS and cuBLASLt take them */
    BSM_TILED_8X4 = 4,    /* microscales in tiles of 8 rows by 4 */
    BSM_PACKED = 5        /* B with its zero points and all but fp32 scales, as BSM_OP_PACK wrote them */
} bsm_layout;

/* Of BSM_PACKED. A later release may pack otherwise, so pack when loading and save only unpacked weights. */
#define BSM_PACKED_VERSION 1

/* What C is. It has D's type. */
typedef enum bsm_bias {
    BSM_BIAS_DEFAULT = 0, /* a vector for addmm, else none */
    BSM_BIAS_NONE = 1,
    BSM_BIAS_VECTOR = 2, /* [n], added to every row */
    BSM_BIAS_MATRIX = 3  /* [m, n], row-major */
} bsm_bias;

/* What the epilogue applies after the scales and a bias vector, and before a residual. It works in fp32. */
typedef enum bsm_activation {
    BSM_ACTIVATION_NONE = 0,
    BSM_ACTIVATION_RELU = 1,
    BSM_ACTIVATION_RELU2 = 2, /* its square */
    BSM_ACTIVATION_SILU = 3,
    BSM_ACTIVATION_GELU = 4, /* with erf */
    BSM_ACTIVATION_GELU_TANH = 5
} bsm_activation;

/* quantize may first normalize each row x of A, to x / sqrt(mean(x^2) + epsilon) times a weight for each column. */
typedef enum bsm_norm {
    BSM_NORM_NONE = 0,
    BSM_NORM_RMS = 1,
    BSM_NORM_GEMMA = 2 /* times 1 + weight */
} bsm_norm;

/* A gate makes one value, activation(gate) * up, of two. This says where the two lie among a GEMM's rows of B, or among
 * the 2k columns of quantize's A. */
typedef enum bsm_gate {
    BSM_GATE_NONE = 0,
    BSM_GATE_HALVES = 1,     /* all gates, then all ups */
    BSM_GATE_INTERLEAVED = 2 /* a gate, its up, the next gate */
} bsm_gate;

/* The side that grouped_offsets cuts into groups. */
typedef enum bsm_cut {
    BSM_CUT_M = 0, /* B has groups */
    BSM_CUT_N = 1, /* A has groups */
    BSM_CUT_K = 2  /* D and the scales have groups */
} bsm_cut;

/* How the work is expected to spread over the groups. It guides tuning; any routing gives the right result. */
typedef enum bsm_load {
    BSM_LOAD_EVEN = 0,
    BSM_LOAD_RAMP = 1,   /* rising steadily from none to twice the mean */
    BSM_LOAD_SKEWED = 2, /* four fifths of it in a sixteenth of the groups */
    BSM_LOAD_RANDOM = 3  /* as when each row picks its group by chance */
} bsm_load;

/* How route turns a token's logits into its experts' scores. */
typedef enum bsm_scoring {
    BSM_SCORING_SOFTMAX = 0,
    BSM_SCORING_SIGMOID = 1,
    BSM_SCORING_SQRT_SOFTPLUS = 2
} bsm_scoring;

/* In place of a bsm_load: the groups fall into `count` equal runs, and each run's groups have this relative load. */
typedef struct bsm_histogram {
    uint8_t count;
    uint8_t loads[15];
} bsm_histogram;

/* How quantize finds scales and rounds elements. docs/quantize.md has each formula, and the upstreams that use it. */
typedef enum bsm_rounding {
    BSM_ROUND_DEFAULT = 0,    /* RECIPROCAL for fp32 scales, FLOOR for MX, TORCHAO for NVFP4 */
    BSM_ROUND_RECIPROCAL = 1, /* fp32 scales: s = amax / 448, and x * (1 / s) */
    BSM_ROUND_DIVIDE = 2,     /* fp32 scales: the same s, and x / s */
    BSM_ROUND_VLLM = 3,       /* FP8 by row or by block */
    BSM_ROUND_SGLANG = 4,     /* FP8 by block, and NVFP4 */
    BSM_ROUND_DEEPGEMM = 5,   /* FP8 by block, as are the next two */
    BSM_ROUND_DEEPSEEK = 6,
    BSM_ROUND_FLASHINFER = 7,
    BSM_ROUND_INDUCTOR = 8, /* FP8 by row */
    BSM_ROUND_FLOOR = 9,    /* MX: torchao's four modes */
    BSM_ROUND_CEIL = 10,
    BSM_ROUND_EVEN = 11,
    BSM_ROUND_RCEIL = 12,
    BSM_ROUND_TORCHAO = 13,     /* NVFP4, as torchao's formula is written */
    BSM_ROUND_TORCHAO_CUDA = 14 /* and as eager PyTorch runs it on a GPU */
} bsm_rounding;

/* What to compute: everything that changes the result, or which kernels are valid. */
typedef struct bsm_problem {
    size_t size;
    int64_t m, n, k; /* k counts elements. For grouped_masked, m is the rows expected in each group. */
    int64_t groups;  /* of bmm and the grouped ops; 0 means 1 */
    bsm_op op;       /* 0 means scaled_mm for formats with scales; else bmm with groups, or mm */
    bsm_format a, b; /* b defaults to a */
    bsm_data_type out;
    bsm_layout a_layout, b_layout;
    bsm_layout a_scales, b_scales; /* matters only if there are several scales along K */
    bsm_bias bias;
    int32_t fast_accum;   /* 1: FP8 sums stay in the tensor cores' short accumulator */
    int32_t unaligned_ab; /* 1: A's and B's addresses and strides need not be multiples of 16 bytes. Slow. */
    int32_t unaligned_d;  /* 1: nor need D's */
    int32_t constant_b; /* 1: no kernel that may still be running writes B or the routing, so they may be read early */
    int32_t sm_limit;   /* use at most this many SMs; 0 means all */
    int32_t capacity;   /* grouped_masked: the rows that each group's A and D have room for */
    int32_t alignment;  /* grouped_contiguous: groups start on multiples of this many rows; 0 means 128 */
    bsm_cut cut;
    bsm_load load;
    bsm_histogram histogram;
    int32_t batch_invariant; /* 1: a row's bits depend on neither M nor the other rows, whichever kernel serves it */

    /* Of the conversions. They also take a_layout, a_scales, unaligned_ab (for A), unaligned_d and sm_limit. */
    bsm_data_type input; /* quantize: A's type; 0 means bf16. What dequantize writes is `out`. */
    bsm_layout d_layout; /* row-major or shuffled, which needs an m that is a multiple of 32 */
    bsm_layout d_scales;
    bsm_rounding rounding;
    int32_t static_scale;   /* 1: the tensor's scale (d_scales, or NVFP4's global_scale) is read, not written */
    int32_t pow2_scales;    /* 1: fp32 scales are rounded up to powers of two. To a GEMM, it promises such. */
    int32_t inverse_global; /* 1: NVFP4's global_scale divides (2688 / amax); else it multiplies (amax / 2688) */

    bsm_activation activation; /* of a GEMM's epilogue, or of quantize's gate */
    bsm_gate gate;
    bsm_norm norm;
    /* 1: a GEMM adds the operand `residual` last. A norm is of A + residual, and writes that sum to new_residual. */
    int32_t residual;

    int64_t zero_points; /* 1: each INT4 scale has a zero point of its own; else all are 8 */

    /* If set, a GEMM quantizes D and writes d_scales. d_scales, rounding, pow2_scales and inverse_global then mean what
     * they do to quantize, and a scale of the whole tensor is always given. C and the residual keep the type `out`. */
    bsm_format d_format;
    /* 1: with g = min(gate, limit) and u = clamp(up, -limit, limit), the gate is g * sigmoid(alpha * g) * (u + beta).
     * The activation must be SiLU, and the constants are operands. */
    int32_t clamp;

    /* Of moe and its conversions */
    int32_t top_k;
    int32_t experts;       /* if set, ids count this many experts, and expert_map gives each one's group or -1 */
    int32_t shared_expert; /* 1: the last group is an expert that no id names, and that every token takes in full */
    int32_t weigh_input;   /* 1: a weight multiplies its expert's input, not its output */
    int32_t uncombined;    /* 1: D has a weighted row for each of a token's experts, in place of their sum */
    int32_t wide_ids;      /* 1: expert_ids are int64, not int32 */

    /* Of route */
    bsm_scoring scoring;
    int32_t renormalize;               /* 1: a token's weights are divided by their sum */
    int32_t expert_groups, top_groups; /* if set, a token's experts come from its best few of so many equal groups */

    bsm_design design; /* of moe */
    /* Of grouped_offsets. If set, A and its scales have ceil(m / gather) rows, and row_tokens picks among them. */
    int32_t gather;
} bsm_problem;

/* A matrix in device memory. Strides count elements, also where two share a byte. Tiled scales, those of whole rows
 * and packed weights are contiguous, and need no stride. The group_stride of packed weights counts bytes. */
typedef struct bsm_matrix {
    const void *data;     /* const so that inputs need no cast; outputs are written through it */
    int64_t stride;       /* from row to row, or from column to column if it is column-major */
    int64_t group_stride; /* from one group's matrix to the next; 0 repeats an input of bmm, or a tensor's scale */
} bsm_matrix;

/* The buffers of one launch. Those that the problem does not use must be NULL. */
typedef struct bsm_operands {
    size_t size;
    int64_t m; /* within the prepared range */
    bsm_matrix a, b;
    bsm_matrix a_scales, b_scales; /* [ceil(rows / block rows), ceil(k / block columns)] */
    bsm_matrix c;
    bsm_matrix d;      /* the output, row-major */
    float alpha, beta; /* addmm only, which needs both: 0 is taken as given. C is not read if beta is 0. */
    void *workspace;   /* on a multiple of 16 bytes; its contents on entry never matter */
    size_t workspace_bytes;
    /* NVFP4: an fp32 factor of the product, or NULL for 1. With a stride of 1, each row of B has its own. In a
     * conversion it is the tensor's one scale, which quantize writes unless it is static. */
    bsm_matrix global_scale;
    const int32_t *routing; /* of the grouped ops, on the device */
    bsm_matrix d_scales;    /* of a quantized D. A conversion zeroes a tiled layout's padding; a GEMM leaves it. */
    /* Of a norm, in A's type: [k], [m, k] and [m, k]. The last two may be one matrix. A GEMM's residual has D's shape,
     * and may be D. */
    bsm_matrix norm_weight, residual, new_residual;
    double epsilon;         /* of a norm, where it must be positive */
    bsm_matrix zero_points; /* of a conversion: a byte from 0 to 15 for each INT4 scale */
    /* Of a gate with `clamp`. The limit must be positive, and an alpha of 0 means 1. DeepSeek-V4 has 10, 1 and 0, and
     * gpt-oss 7, 1.702 and 1. */
    double gate_limit, gate_alpha, gate_beta;
    bsm_matrix d_global_scale; /* the one given scale above those of a GEMM's NVFP4 D, or NULL for 1 */

    /* Of a layer. The first four are to its second GEMM what b, b_scales, global_scale and c are to its first. The
     * last two are the given scales of the GEMMs' inputs, if those are in fp8-tensor or NVFP4. */
    bsm_matrix down, down_scales, down_global_scale, down_bias;
    bsm_matrix input_scale, down_input_scale;

    /* Of moe and its conversions. An id that names no group here, such as -1, adds nothing. */
    bsm_matrix expert_ids, expert_weights; /* [m, top_k]; the weights are fp32 */
    bsm_matrix expert_map;                 /* int32[experts] */
    bsm_matrix positions;                  /* int32[m, top_k + shared_expert]: the sorted row of each choice, or -1 */
    double routed_scale;                   /* multiplies the weights; 0 means 1 */
    /* int32[m]: the row of A that each row of a GEMM with `gather` takes. One out of range counts as the last. sort
     * writes it up to the end of the last group, and needs room for all choices. */
    bsm_matrix row_tokens;
} bsm_operands;

#ifdef __cplusplus
}
#endif

#endif
