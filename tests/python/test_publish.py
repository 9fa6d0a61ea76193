import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest.importorskip("matplotlib")

import overview
import publish

HEADER = "suite,op,dtype,groups,m,n,k,fast_accum,us,deepgemm,torch_scaled_mm,inductor,cublas_16,copy\n"
RESULTS = """\
block,scaled_mm,fp8-block,1,1,256,512,0,10,40,50,,5,
block,scaled_mm,fp8-block,1,16,256,512,0,10,30,2.5,,,
mx,scaled_mm,mxfp4,1,64,64,64,0,10,,,,15,1
dense,mm,bf16,1,64,64,64,0,10,,,30,12,
quantize,quantize,fp8-tensor,1,64,0,128,0,10,,,,,7
masked,grouped_masked,fp8-block,4,16,64,128,0,10,,,,,
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(*files, status=0):
        paths = [tmp_path / f"{index}.csv" for index in range(len(files))]
        for path, rows in zip(paths, files, strict=True):
            path.write_text(HEADER + rows)
        assert publish.main([*map(str, paths), "--plots", str(tmp_path / "plots")]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_the_fastest_peer_of_the_same_problem_counts(run):
    page = run(RESULTS)
    assert "| block | `deepgemm`, `torch_scaled_mm` | 1.00 | 4.00 | 0.25 at 16x256x512 | 1 of 2 |" in page
    assert "| 16x256x512 | 10.0 | 30.0 | 2.50 | - | **0.25** |" in page
    assert "| mx | `cublas_16` | 1.50 |" in page
    assert "| dense | `inductor`, `cublas_16` | 1.20 |" in page
    assert "| quantize | `copy` | 0.70 |" in page
    assert "| masked | none |" in page


def test_a_later_race_replaces_all_of_a_cases_times(run):
    page = run(RESULTS, "block,scaled_mm,fp8-block,1,16,256,512,0,20,80,,,,\n")
    assert "| 16x256x512 | 20.0 | 80.0 | - | - | 4.00 |" in page and "| 0 of 2 |" in page


def test_a_product_of_shapes_becomes_a_grid(run):
    page = run("".join(f"s,scaled_mm,nvfp4,1,{m},{n},64,0,{m},,,,{n},\n" for n in (8, 16, 32) for m in (1, 4, 16)))
    assert "| NxK | M=1 | M=4 | M=16 |" in page
    assert "| 8x64 | 8.00 (1.00 / 8.00) | 2.00 (4.00 / 8.00) | **0.50** (16.0 / 8.00) |" in page


def test_plots_are_text_and_the_same_each_time(run, tmp_path):
    assert "(plots/block.svg)" in run(RESULTS)
    first = {path.name: path.read_text() for path in (tmp_path / "plots").iterdir()}
    assert sorted(first) == ["block.svg", "dense.svg", "mx.svg", "quantize.svg"]
    assert {"16x256x512", "0.25", "4.00"} <= set(texts(tmp_path / "plots/block.svg"))
    assert publish.LOSS in first["block.svg"] and publish.LOSS not in first["mx.svg"]
    run(RESULTS)
    assert first == {path.name: path.read_text() for path in (tmp_path / "plots").iterdir()}


def test_a_name_stays_text(run, tmp_path):
    page = run('"../<b>$x$ & a|b\n_c_",mm,bf16,1,1,8,8,0,1,,,,2,\n')
    assert r"| ../\<b\>\$x\$ \& a\|b \_c\_ | `cublas_16` |" in page
    (plot,) = tmp_path.rglob("*.svg")
    assert plot.parent.name == "plots" and "../<b>$x$ & a|b _c_: 2.00x" in texts(plot)


@pytest.mark.parametrize("us", ["", "0", "nan", "fast"])
def test_a_bad_time_is_named_by_its_line(run, us):
    assert "0.csv:2: " in run(f"s,mm,bf16,1,1,8,8,0,{us},,,,2,\n", status=1)


DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["performance.csv", "performance-h200.csv"])
def test_the_manuals_summaries_are_those_of_its_csv(name):
    page = re.sub(r"\[([\w-]+)\]\(plots/\1\.svg\)", r"\1", (DOCS / "performance.md").read_text())
    for suite in publish.read_suites([DOCS / name]):
        assert f"| {' | '.join(publish.summary_row(suite))} |" in page


def test_the_readme_shows_the_manuals_figures(tmp_path):
    overview.draw(DOCS, tmp_path / "overview.svg")
    gains = [text for text in texts(tmp_path / "overview.svg") if text.endswith("x")]
    assert len(gains) == 8 and gains == [text for text in texts(DOCS / "plots/overview.svg") if text.endswith("x")]
    page = (DOCS / "performance.md").read_text()
    claims = re.findall(r"(\d\.\d\d)(?:x| times)", (DOCS.parent / "README.md").read_text())
    assert claims and all(f"({claim}x)" in page or f"| {claim} |" in page for claim in claims)
