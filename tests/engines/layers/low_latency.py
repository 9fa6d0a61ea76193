"""Stands in for DeepEP's buffer in its low-latency mode, on one rank. The other ranks' experts add nothing."""

import torch

RANKS, TOKENS_MAX = 2, 12


class Buffer:
    group_size = RANKS

    def __init__(self, rank):
        self.rank = rank

    def low_latency_dispatch(self, x, ids, tokens_max, experts, use_fp8, **_):
        own = experts // RANKS
        choices = [(ids == self.rank * own + expert).nonzero() for expert in range(own)]
        rows = torch.full((own, RANKS * tokens_max, x.size(1)), torch.nan, dtype=x.dtype)
        for expert, chosen in enumerate(choices):
            rows[expert, : len(chosen)] = x[chosen[:, 0]]
        if use_fp8:  # whose scales lie by column
            blocks = rows.float().unflatten(-1, (-1, 128))
            scales = blocks.abs().amax(-1) / 448
            rows = (blocks / scales[..., None]).flatten(-2).to(torch.float8_e4m3fn), scales.mT.contiguous().mT
        return rows, torch.tensor([*map(len, choices)], dtype=torch.int32), choices, None, lambda: None

    def low_latency_combine(self, x, topk_idx, topk_weights, handle, out=None, **_):
        sums = torch.zeros(len(topk_idx), x.size(-1))
        for expert, chosen in enumerate(handle):
            tokens, slots = chosen.unbind(1)
            sums.index_add_(0, tokens, x[expert, : len(chosen)].float() * topk_weights[tokens, slots, None])
        return sums.to(x.dtype) if out is None else out.copy_(sums), None, lambda: None
