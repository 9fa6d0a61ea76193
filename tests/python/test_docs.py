import re
from pathlib import Path

import torch

from reference import DEVICE


def test_the_manuals_examples_run(own_cache, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/python.md").read_text()
    source = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    if DEVICE != "cuda":  # one candidate is enough, as the emulator's times mean nothing
        source = source.replace('"cuda"', '"cpu"').replace("level=0", 'level=0, arch="sm_90a"')
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(source, names)
    exact = names["x"].double() @ names["linear"].weight.double().t()
    assert torch.cosine_similarity(names["y"].double(), exact).min() > 0.99
    assert torch.allclose(names["y4"].double().norm(), exact.norm(), rtol=0.05)
    assert torch.cosine_similarity(names["y4"].double(), exact).min() > 0.98
    assert (tmp_path / "tuned.db").exists()


def test_the_example_of_packing_runs():
    text = (Path(__file__).parents[2] / "docs/packing.md").read_text()
    [source] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    names = {}
    exec(source.replace('"cuda"', repr(str(DEVICE))), names)
    exact = names["x"].double() @ names["weight"].double().t()
    assert torch.cosine_similarity(names["y"].double(), exact).min() > 0.99


def test_the_example_of_layers_runs():
    text = (Path(__file__).parents[2] / "docs/layers.md").read_text()
    [source] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    names = {}
    exec(source.replace('"cuda"', repr(str(DEVICE))), names)
    normalized = torch.nn.functional.rms_norm(names["residual"], (256,))
    exact = names["down"](torch.nn.functional.silu(names["gate"](normalized)) * names["up"](normalized))
    assert torch.cosine_similarity(names["y"].double(), exact.double()).min() > 0.99
    assert names["z"].shape == (4, 256) and names["z"].isfinite().all()


def test_every_link_leads_to_a_file_and_a_heading():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):]+)\)", page.read_text())]
    assert len(links) > len(pages)
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page.name}: {link}"
