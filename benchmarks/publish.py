"""Copy the results into the manual and the README, and draw plots: `python -m benchmarks.publish`."""

import re
import statistics
from pathlib import Path

from benchmarks.harness.timing import Row, columns_of, rows_in_part
from benchmarks.headlines import headlines, results_file, rows_of
from lasc_torch.reports import markdown, plots

DOCS = Path("docs")
_BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_FIGURE = re.compile(r"<!--([a-z-]+)-->[^<]*<!--/-->")
_PEERS = re.compile("VLFeat|faiss|NetVLAD")


def _cell(value: object) -> object:
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else value


def _table(rows: list[Row]) -> str:
    columns = columns_of(rows)
    return markdown.table(columns, ([_cell(row.get(column, "")) for column in columns] for row in rows))


def _filled(block: re.Match[str]) -> str:
    opening, name, closing = block.groups()
    if name == "gpu" and not results_file(name).exists():
        return f"{opening}It has not yet been run on a card.\n{closing}"
    rows = rows_of(name)
    tables = (_table(rows_in_part(rows, part)) for part in dict.fromkeys(row.get("part") for row in rows))
    return f"{opening}\n" + "".join(f"{table}\n\n" for table in tables) + closing


def with_results(page: str) -> str:
    """A page's text, with its tables and its marked figures as the committed results have them."""
    figures = headlines()
    return _FIGURE.sub(lambda mark: f"<!--{mark[1]}-->{figures[mark[1]]}<!--/-->", _BLOCK.sub(_filled, page))


def _draw_speed() -> None:
    stages = {
        "dense SIFT on one thread, ms": ([row for row in rows_of("sift") if row["threads"] == 1], "ms"),
        "encoding, ms": ([row for row in rows_of("encoding") if row["ms"] < 300], "ms"),
        "k-means, seconds": (rows_of("kmeans"), "seconds"),
        "forward and backward, ms": (rows_of("layer"), "ms"),
    }
    with plots.figure(DOCS / "speed.png", 8, 8, with_pdf=False) as canvas:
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


def _draw_presets() -> None:
    methods = {row["method"]: row["splits"] for row in rows_of("presets") if "splits" in row}
    # Each preset has a colour, and its rival the same one, dashed.
    styles = ("C0o-", "C0o--", "C1o-", "C1o--", "C2o-", "C2o--")
    with plots.figure(DOCS / "presets.png", 9, 4.5, with_pdf=False) as canvas:
        data_sets = list(methods["paper"])
        for axes, data_set in zip(canvas.subplots(1, len(data_sets), sharey=True), data_sets, strict=True):
            for (method, splits), style in zip(methods.items(), styles, strict=True):
                sizes = [int(size) for size in splits[data_set]]
                means = [statistics.fmean(each) for each in splits[data_set].values()]
                axes.plot(sizes, means, style, label=method, markersize=4)
            axes.set(title=data_set, xticks=sizes, xlabel="training images a class")
            axes.grid(alpha=0.3)
        canvas.supylabel("mean class accuracy, %", fontsize="medium")
        canvas.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _draw_voc() -> None:
    curves = {row["method"]: row["curve"] for name in ("figures_2_3", "figures_4_6") for row in rows_of(name)}
    orders = ("LASC, both orders", "LASC, first order", "LASC, second order", "Fisher vector")
    curves["LASC, likelihood"] = curves["LASC, first order"]
    panels = {
        "Figure 2": ("k", ["figure 2"]),
        "Figure 3": ("subspace_dim", ["figure 3"]),
        "Figure 4": ("code_size", ["LASC, likelihood", "LASC, center", "LASC, residual", "LLC"]),
        "Figure 6": ("size", orders),
    }
    with plots.figure(DOCS / "voc.png", 9, 7, with_pdf=False) as canvas:
        for axes, (title, (key, names)) in zip(canvas.subplots(2, 2).flat, panels.items(), strict=True):
            series = {name: (curves[name][key], curves[name]["mAP"]) for name in names}
            handles = plots.draw_curves(axes, series, sizes=True)
            axes.set(title=title, xlabel=key.replace("_", " "))
            if len(names) > 1:
                axes.legend(handles.values(), handles, fontsize="small")
        canvas.supylabel("mAP on VOC 2007, train to val, %", fontsize="medium")


def _draw_defects() -> None:
    rows = rows_in_part(rows_of("defects"), "images")
    families = {"lasc_torch": ("quick", "thorough")} | {
        f"PatchCore, {network}": (f"PatchCore, {network}, 1%", f"PatchCore, {network}, 10%")
        for network in ("ResNet-18", "WRN-50")
    }
    with plots.figure(DOCS / "defects-curve.png", 7, 4, with_pdf=False) as canvas:
        axes = canvas.subplots()
        for family, methods in families.items():
            points = [(row["ms"], row["mean"]) for row in rows if row["method"] in methods]
            axes.plot(*zip(*points, strict=True), "o-", label=family)
            for method, point in zip(methods, points, strict=True):
                axes.annotate(method.split(", ")[-1], point, (0, 7), textcoords="offset points", ha="center")
        ticks = [10, 20, 50, 100, 200, 500]
        axes.set(xscale="log", xlabel="ms from a file to its score and map", ylabel="mean image AUROC")
        axes.set_xticks(ticks, map(str, ticks))
        axes.margins(y=0.12)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")


if __name__ == "__main__":
    for page in [Path("README.md"), *DOCS.glob("*.md")]:
        page.write_text(with_results(page.read_text()))
    _draw_speed()
    _draw_presets()
    _draw_voc()
    _draw_defects()
