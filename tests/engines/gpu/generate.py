"""Usage: generate.py CHECKPOINT. Real vLLM generates on a GPU, compiled and with graphs, and writes generated.json."""

import json
import sys
from pathlib import Path

import torch
from vllm import LLM, SamplingParams

from blocksmith import _cache, _cuda, _native


def main(folder):
    captured, launch = [], _cuda.launch_here

    def counting(calls, m, *rest):
        if torch.cuda.is_current_stream_capturing():
            captured.extend([m] * len(calls))
        launch(calls, m, *rest)

    _cuda.launch_here = counting
    llm = LLM(
        folder,
        skip_tokenizer_init=True,
        max_model_len=128,
        max_num_seqs=4,
        max_num_batched_tokens=256,
        kv_cache_memory_bytes=1 << 26,
        gpu_memory_utilization=0.01,
        attention_backend="TRITON_ATTN",
        compilation_config={"cudagraph_capture_sizes": [1, 4]},
    )
    del _native.prepare  # nothing may be loaded any more
    chance = torch.Generator().manual_seed(0)
    sampling = SamplingParams(max_tokens=12, seed=0, logprobs=0, prompt_logprobs=0, detokenize=False, ignore_eos=True)
    sequences = []
    for lengths in [9], [3, 40, 100]:
        prompts = [{"prompt_token_ids": torch.randint(256, (length,), generator=chance).tolist()} for length in lengths]
        for result in llm.generate(prompts, sampling, use_tqdm=False):
            tokens = [*result.prompt_token_ids, *result.outputs[0].token_ids]
            steps = zip(tokens[1:], [*result.prompt_logprobs[1:], *result.outputs[0].logprobs], strict=True)
            sequences.append({"tokens": tokens, "logprobs": [step[token].logprob for token, step in steps]})
    results = {"sequences": sequences, "captured": captured, "loaded": [text for _, text in _cache._cache.loaded]}
    Path(folder, "generated.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
