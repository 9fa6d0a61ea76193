// bsm_rounding, in the same order.
#ifndef BSM_CONVERT_ROUNDINGS_CUH
#define BSM_CONVERT_ROUNDINGS_CUH

enum Rounding {
    RECIPROCAL = 1,
    DIVIDE,
    VLLM,
    SGLANG,
    DEEPGEMM,
    DEEPSEEK,
    FLASHINFER,
    INDUCTOR,
    FLOOR,
    CEIL,
    EVEN,
    RCEIL,
    TORCHAO,
    TORCHAO_CUDA
};

#endif
