"""Copy the committed results into the manual's tables, and draw its plot: `python -m benchmarks.publish`."""

import json
import re
from pathlib import Path
from typing import Any

from lasc_torch.reports import markdown, plots

RESULTS = Path("benchmarks/results")
DOCS = Path("docs")
_BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PEERS = re.compile("VLFeat|faiss|NetVLAD|release")


def _file(name: str) -> Path:
    return RESULTS / f"{name}-{'cuda' if name == 'gpu' else 'cpu'}.json"


def _rows(name: str) -> list[dict[str, Any]]:
    return json.loads(_file(name).read_text())["rows"]


def _cell(value: object) -> object:
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else value


def _filled(block: re.Match[str]) -> str:
    opening, name, closing = block.groups()
    if name == "gpu" and not _file(name).exists():
        return f"{opening}No card has been measured.\n{closing}"
    rows = _rows(name)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = markdown.table(columns, ([_cell(row.get(column, "")) for column in columns] for row in rows))
    return f"{opening}\n{table}\n\n{closing}"


def with_results(page: str) -> str:
    """A page's text, with each of its tables as the committed results have it."""
    return _BLOCK.sub(_filled, page)


def _draw_speed() -> None:
    stages = {
        "dense SIFT on one thread, ms": ([row for row in _rows("sift") if row["threads"] == 1], "ms"),
        "encoding, ms": ([row for row in _rows("encoding") if row["ms"] < 300], "ms"),
        "k-means, seconds": (_rows("kmeans"), "seconds"),
        "forward and backward, ms": (_rows("layer"), "ms"),
    }
    with plots.figure(DOCS / "speed.png", 8, 8) as canvas:
        panels = canvas.subplots(len(stages), height_ratios=[len(rows) for rows, _ in stages.values()])
        for axes, (title, (rows, unit)) in zip(panels, stages.items(), strict=True):
            names = [row["what"] for row in rows]
            colors = ["grey" if _PEERS.match(name) else "C0" for name in names]
            axes.barh(names, [row[unit] for row in rows], color=colors)
            for row in rows:
                if "floor ms" in row:
                    axes.plot(row["floor ms"], row["what"], "k|", markersize=14)
            axes.set_title(title, loc="left")
            axes.invert_yaxis()


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(with_results(page.read_text()))
    _draw_speed()
