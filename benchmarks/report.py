"""Puts measured tables between their markers in docs/performance.md, and redraws its chart from them."""

import re
import sys

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.timing import ROOT

PAGE = ROOT / "docs" / "performance.md"


def write_table(name, header, lines):
    table = [f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]
    block = "\n".join([f"<!-- {name} -->", *table, "<!-- end -->"])
    text, count = re.subn(rf"<!-- {name} -->.*?<!-- end -->", lambda _: block, PAGE.read_text(), flags=re.DOTALL)
    assert count == 1, f"{PAGE} has no place for {name}"
    PAGE.write_text(text)


def main(sections):
    """Runs the sections that the command line names, or all. Each yields its header, then its rows."""
    wanted = [word for word in sys.argv[1:] if word != "--write"]
    for section in sections:
        if section.__name__ in wanted or not wanted:
            rows, lines = section(), []
            header = next(rows)
            for row in rows:
                lines.append(f"| {' | '.join(row)} |".replace("nan", "unknown"))
                print(lines[-1], flush=True)
            if "--write" in sys.argv:
                write_table(section.__name__, header, lines)


def write_rows(name, rows):
    """Worst ratio first."""
    ranked = sorted(rows, key=lambda row: row.ratio or np.inf)
    write_table(name, ["Feature", "Problem", "symsoc", "Peer", "Its time", "Ratio"], map(str, ranked))
    _draw_chart()


def _draw_chart():
    groups = {}
    for line in PAGE.read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if (
            len(cells) == 6
            and re.fullmatch(r"[\d.,]+", cells[5])
            and re.search(r"\d .?s$", cells[2])
            and "our" not in cells[3]
        ):
            feature = re.sub(r", (to 0\.\d+ of the gain|[\d,]+ paths|1e6 .*|one point)", "", cells[0])
            groups.setdefault(f"{feature} / {re.split('[,: ]', cells[3])[0]}", []).append(
                float(cells[5].replace(",", ""))
            )
    order = sorted(groups, key=lambda name: np.mean(np.log(np.maximum(groups[name], 0.05))))
    figure, ax = plt.subplots(figsize=(9, 1 + 0.28 * len(order)), layout="constrained")
    for height, name in enumerate(order):
        ax.semilogx(np.maximum(groups[name], 0.05), [height] * len(groups[name]), "o", color="C0", alpha=0.6)
    ax.axvline(1, color="k", lw=1)
    ax.axvline(2, color="k", lw=1, ls=":")
    ax.set_yticks(range(len(order)), order)
    ax.set_xlabel("the peer's time over symsoc's; one dot a problem")
    ax.grid(axis="y", alpha=0.3)
    figure.savefig(PAGE.parent / "images" / "ratios.png", dpi=90)
    plt.close(figure)
