"""Copy the committed results into the manual's tables, and draw its plot: `python -m benchmarks.publish`."""

import json
import re
from pathlib import Path

from lasc_torch.reports import markdown, plots

RESULTS, DOCS = Path("benchmarks/results"), Path("docs")
_BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _rows(name: str) -> list[dict]:
    return json.loads((RESULTS / f"{name}-cpu.json").read_text())["rows"]


def _table(block: re.Match) -> str:
    rows = _rows(block[2])
    columns = list(dict.fromkeys(key for row in rows for key in row))

    def cell(value: object) -> object:
        return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else value

    table = markdown.table(columns, ([cell(row.get(column, "")) for column in columns] for row in rows))
    return f"{block[1]}\n{table}\n\n{block[3]}"


def _draw_speed() -> None:
    stages = {"dense SIFT, ms": ("sift", "ms"), "encoding, ms": ("encoding", "ms")}
    stages |= {"k-means, seconds": ("kmeans", "seconds"), "forward and backward, ms": ("layer", "ms")}
    with plots.figure(DOCS / "speed.png", 8, 8) as canvas:
        tables = {title: (_rows(name), unit) for title, (name, unit) in stages.items()}
        panels = canvas.subplots(len(tables), height_ratios=[len(rows) for rows, _ in tables.values()])
        for axes, (title, (rows, unit)) in zip(panels, tables.items(), strict=True):
            names = [row["what"] for row in rows]
            colors = ["grey" if re.match("VLFeat|faiss|NetVLAD", name) else "C0" for name in names]
            axes.barh(names, [row[unit] for row in rows], color=colors)
            floors = [(row[unit] / row["times floor"], row["what"]) for row in rows if "times floor" in row]
            for floor in floors:
                axes.plot(*floor, "k|", markersize=14)
            axes.set_title(title, loc="left")
            axes.invert_yaxis()


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(_BLOCK.sub(_table, page.read_text()))
    _draw_speed()
