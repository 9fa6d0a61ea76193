"""How close a pretrained encoder's sentence embeddings stay to its bf16 ones when its layers are swapped."""

import argparse
import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import blocksmith

FORMATS = ["fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "bf16:nvfp4", "bf16:mxfp4", "nvfp4", "mxfp4"]
SENTENCES = [
    "The ferry leaves the harbour at half past six.",
    "Add the flour slowly, and stir until smooth.",
    "Interest rates rose for the third time this year.",
    "Why does my laptop not wake from sleep?",
    "She scored twice in the second half.",
    "Mitochondria supply the cell with energy.",
    "The tenant shall give two months' notice.",
    "A terrible film with a wonderful soundtrack.",
]


def embed(model: nn.Module, tokens: Mapping[str, Tensor]) -> Tensor:
    """The mean of each sentence's tokens, up to a factor."""
    hidden: Tensor = model(**tokens).last_hidden_state
    return (hidden.double() * tokens["attention_mask"][..., None]).sum(1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name, or a folder")
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()

    model = AutoModel.from_pretrained(arguments.model).to(arguments.device, torch.bfloat16).eval()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(arguments.device)
    expected = embed(model, tokens)
    print(f"{'format':12} {'layers':>6} {'mean cosine':>12} {'least':>8}")
    for format in arguments.formats:
        swapped = copy.deepcopy(model)
        names = blocksmith.swap_linears(swapped, format, skip=["pooler.*"])
        cosines = torch.cosine_similarity(embed(swapped, tokens), expected)
        print(f"{format:12} {len(names):6} {cosines.mean():12.4f} {cosines.min():8.4f}", flush=True)


if __name__ == "__main__":
    main()
