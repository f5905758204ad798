import re
import shutil
import subprocess
from pathlib import Path

import pytest

import bitmill
from bitmill.report.render.latex_text import latex_text
from support.reports import (
    HOSTILE,
    change_summary,
    file_result,
    write_federated,
    write_file_search,
    write_group,
    write_sweep,
)

pytestmark = pytest.mark.usefixtures("undrawn")

NAMES = [
    "plain",
    "a_b 5% R&D #1 x^2 ~y \\z $ {c}",
    'Café Müller, Łódź, Dąb, Việt, α=0.5, 猫 "so" --x',  # noqa: RUF001
    "[x] " + HOSTILE,
    "timm/mobilenetv3_large_100.ra_in1k with frozen stages, label smoothing and a moving average",
    "W" * 45,
]


def latex(**options):
    bitmill.compare("runs", **options)
    return Path("runs/report/table.tex").read_text()


def tabulars(text):
    found = re.findall(r"\\toprule\n(.*?)\\bottomrule", text, re.DOTALL)
    return [
        [line.removesuffix(r" \\").split(" & ") for line in each.splitlines() if " & " in line]
        for each in found
    ]


def write_crowded():
    points = [
        (
            {"variant": name, "data.label_budget": budget},
            [70 + row + seed * budget / 900 for seed in range(3)],
        )
        for row, name in enumerate(NAMES)
        for budget in (10, 20, 40, 80, 160, 320, 640)
    ]
    folders = write_sweep(points, name="my_sweep #2", seeds=3, baseline="plain")
    change_summary(folders[8][0], status="failed", error="training diverged: 100% of x_1")
    for folder in folders[9]:
        change_summary(folder, status="interrupted")
    for name, rounds in (("fedavg", 12), ("stc with error feedback both ways", 9), ("never", None)):
        for seed in (0, 1):
            write_federated(name, seed, rounds, per_round=123_456 * (seed + len(name)), rounds=8, name="fed")
    write_file_search(file_result(under={"latency_ms": 3.35}))


def test_words_leave_the_cells_for_marks_and_notes():
    write_group("base", [80, 81, 82])
    write_group("good", [90, 91, 92.1])
    change_summary(write_group("broken", [70, 71, 72])[0], status="failed", error="no")
    text = latex(baseline="kind=base")
    scores = tabulars(text)[0]
    assert [row[1] for row in scores] == [
        "setting",
        "kind=good",
        "kind=base",
        r"kind=broken\textsuperscript{b,c}",
    ]
    assert scores[1][5] == r"+10.03 $\pm$ 0.14\rlap{\textsuperscript{a}}" and scores[2][5] == "baseline"
    for mark, remark in zip("abd", ("better", "1 failed", "incomplete: cannot tell"), strict=True):
        assert rf"\textsuperscript{{{mark}}}\,{remark}" in text
    assert "\nRanks use val/top1, never a test score." in text and r"\begin{table}" not in text


def test_a_crowded_table_is_divided_and_loses_no_row_or_cost():
    write_crowded()
    parts = tabulars(latex())
    assert max(len(part[0]) for part in parts) <= 9 and max(map(len, parts)) <= 37
    assert all(len({len(row) for row in part}) == 1 for part in parts)
    for header, count in (("test/top1", 45), ("bytes/up", 44), ("target/round", 3)):
        own = (
            part
            for part in parts
            if any(re.search(rf"(^| ){header}", each.replace(r"\allowbreak{}", "")) for each in part[0])
        )
        assert sum(len(part) - 1 for part in own) == count


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("_%&#^~\\", r"\_\%\&\#\textasciicircum{}\textasciitilde{}\textbackslash{}"),
        ("Cafe\u0301 a--b", "Café a-{}-b"),
        ("ệ", r"\bitmillletter{ệ}{\d{\^{e}}}"),
        ("ą", r"{\fontencoding{T1}\selectfont ą}"),
        ("λ猫", r"\bitmillletter{λ}{$\lambda$}\bitmillletter{猫}{[U+732B]}"),
    ],
)
def test_text_stays_text(text, written):
    assert latex_text(text) == written


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("size", [10, 12])
def test_the_tables_fit_a_plain_article(size):
    write_crowded()
    sides = {"rows": "variant", "columns": "label_budget"}, {"rows": "label_budget", "columns": "variant"}
    body = "\n".join([latex(), *(latex(**each) for each in sides)])
    start = rf"\documentclass[{size}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    Path("paper.tex").write_text(f"{start}\n{body}\n\\end{{document}}\n")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, stdin=subprocess.DEVNULL
    )
    log = Path("paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert not re.findall("Overfull.*|Float too large.*|Missing character.*", log)
