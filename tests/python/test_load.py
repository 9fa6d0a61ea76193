"""A folder loads whole, or its fault is named and the model stays as it was."""

import copy
import json

import pytest
import torch
from torch import nn

import blocksmith
from reference import DEVICE, same_bits

save_file = pytest.importorskip("safetensors.torch").save_file
WIDTH = 256


class Model(nn.Module):
    def __init__(self, device=DEVICE):
        super().__init__()
        options = {"device": device, "dtype": torch.bfloat16}
        self.embed, self.norm = nn.Embedding(16, WIDTH, **options), nn.LayerNorm(WIDTH, **options)
        self.up, self.head = nn.Linear(WIDTH, WIDTH, **options), nn.Linear(WIDTH, 16, False, **options)
        self.head.weight = self.embed.weight
        self.register_buffer("frequencies", torch.ones(WIDTH, dtype=torch.bfloat16), persistent=False)

    @torch.no_grad()
    def forward(self, tokens):
        return self.head(self.up(self.norm(self.embed(tokens))))


def swapped(format="fp8-block"):
    model = Model()
    nn.init.normal_(model.norm.weight)
    blocksmith.swap_linears(model, format, skip="head")
    return model, {name: tensor for name, tensor in model.state_dict().items() if name != "head.weight"}


def save_in_shards(tensors, folder):
    """A layer's codes and scales land in different files."""
    files = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name].clone() for name in tensors if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


@pytest.mark.parametrize("device", [DEVICE, "meta"])
@pytest.mark.parametrize("format", ["fp8-block", "fp8-tensor", "mxfp8", "bf16:nvfp4", "mxfp4"])
def test_a_saved_model_gives_the_same_logits(format, device, tmp_path):
    (model, tensors), again = swapped(format), Model(device)
    save_in_shards(tensors | {"attention.k_scale": torch.ones(1), "frequencies": torch.zeros(WIDTH)}, tmp_path)
    save_file({"unlisted": torch.ones(1)}, tmp_path / "consolidated.safetensors")
    assert blocksmith.load_checkpoint(again, tmp_path, format) == ["up"]
    assert again.head.weight is again.embed.weight and again.frequencies.all()
    tokens = torch.arange(5, device=DEVICE)
    moved = copy.deepcopy(again).to(DEVICE)  # on the emulator, only the copy leaves the files' unaligned pages
    assert same_bits(moved(tokens), model(tokens))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm.bias": None}, r"has no norm\.bias"),
        ({"up.scales": None}, r"has no up\.weight_scale"),
        ({"mtp.norm.weight": torch.ones(4)}, r"no place for mtp\.norm\.weight"),
        ({"norm.bias": torch.ones(4)}, r"norm\.bias is torch\.float32 \[4\]"),
        ({"norm.bias": torch.ones(WIDTH, dtype=torch.int32)}, r"norm\.bias is torch\.int32"),
        ({"embed.weight": torch.ones(16, WIDTH).to(torch.float8_e4m3fn)}, r"embed\.weight is quantized"),
        ({"head.weight": torch.ones(16, WIDTH).bfloat16().to(DEVICE)}, r"head\.weight are one tensor"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(change, message, tmp_path):
    save_in_shards({name: each for name, each in (swapped()[1] | change).items() if each is not None}, tmp_path)
    model = Model()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises((KeyError, ValueError), match=message):
        blocksmith.load_checkpoint(model, tmp_path)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


def test_skip_excuses_a_module_on_either_side(tmp_path):
    tensors = swapped()[1] | {"mtp.norm.weight": torch.ones(4)}
    del tensors["norm.bias"]
    save_in_shards(tensors, tmp_path)
    model = Model()
    assert blocksmith.load_checkpoint(model, tmp_path, skip=["mtp.*", "norm"]) == ["up"]
    assert (model.norm.weight == 1).all()


def test_a_buffer_that_no_checkpoint_holds_may_not_be_on_the_meta_device(tmp_path):
    save_in_shards(swapped()[1], tmp_path)
    with torch.device("meta"):
        model = Model("meta")
    with pytest.raises(ValueError, match="frequencies is on the meta device"):
        blocksmith.load_checkpoint(model, tmp_path)


def test_faulty_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder with \.safetensors"):
        blocksmith.load_checkpoint(Model(), tmp_path)
    for name in "a", "b":
        save_file({"norm.bias": torch.ones(WIDTH)}, tmp_path / f"{name}.safetensors")
    with pytest.raises(ValueError, match=r"norm\.bias is in b\.safetensors, and in another"):
        blocksmith.load_checkpoint(Model(), tmp_path)
    (tmp_path / "b.safetensors").write_bytes((tmp_path / "a.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"b\.safetensors cannot be read"):
        blocksmith.load_checkpoint(Model(), tmp_path)
    save_in_shards(swapped()[1], tmp_path)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"model-1\.safetensors"):
        blocksmith.load_checkpoint(Model(), tmp_path)
