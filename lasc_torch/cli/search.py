"""`lasc index`: build a collection of images, change it, search it and find its duplicates."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.bad_files import Answering, leaving_out, readable
from lasc_torch.cli.failures import without_tracebacks
from lasc_torch.cli.files import load_model
from lasc_torch.cli.output import print_facts, print_rows, say, shows_progress
from lasc_torch.cli.overwriting import check_outputs

if TYPE_CHECKING:
    from lasc_torch.features.base import Features
    from lasc_torch.tasks.search.index import ImageIndex

IndexFolder = Annotated[Path, Argument(metavar="INDEX", help="A folder that `lasc index build` wrote.")]
ImagePaths = Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")]
Rerank = Annotated[
    int | None,
    Option(
        min=0,
        help="How many of the best matches to put in order by their tokens. With 0 the scores are cosines.",
        show_default="10, or as many as are given",
    ),
]
Approximate = Annotated[
    bool, Option("--approximate", help="Search only the nearest clusters, with faiss. For a large index.")
]
_MODEL = "Model"


def build(
    paths: ImagePaths,
    output: Annotated[Path, Option("--output", "-o", metavar="INDEX", help="The folder to write.")],
    backbone: Annotated[
        str | None,
        Option(
            help="A Hugging Face, timm or torchvision model, or sift, which needs no download.",
            show_default="facebook/dinov2-small",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    layer: Annotated[
        str | None,
        Option(help="The backbone's layer, or several.", show_default="its last", rich_help_panel=_MODEL),
    ] = None,
    image_sizes: Annotated[
        str | None,
        Option(help="The image sides that the backbone sees.", show_default="224", rich_help_panel=_MODEL),
    ] = None,
    n_subspaces: Annotated[
        int | None, Option(help="The dictionary's size.", show_default="24", rich_help_panel=_MODEL)
    ] = None,
    subspace_dim: Annotated[
        int | None,
        Option(help="A code's numbers for each subspace.", show_default="64", rich_help_panel=_MODEL),
    ] = None,
    refit: Annotated[
        bool, Option(help="Fit the dictionary again as a small index grows.", rich_help_panel=_MODEL)
    ] = True,
    max_size: options.MaxSize = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    seed: options.Seed = 0,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Fit a dictionary on images, and make an index of them."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.tasks.search.folder import holds_an_index, require_room_for_index
    from lasc_torch.tasks.search.index import ImageIndex, search_encoder

    require_room_for_index(output)
    if holds_an_index(output):
        say(f"The index in {output} will be replaced. To extend it instead, stop and use `lasc index add`.")
    images = find_images(paths)
    settings = options.image_keywords(max_size, value_range, bands) | options.given(precision=precision)
    features = _features(backbone, layer, image_sizes)
    sizes = options.given(n_subspaces=n_subspaces, subspace_dim=subspace_dim)
    encoder = search_encoder(features.out_features, **sizes)
    index = ImageIndex(
        features,
        encoder,
        refit=refit,
        device=device,
        random_state=seed,
        progress=shows_progress(),
        **settings,
    )
    index._build(readable(images, skip_unreadable, index), paths)
    lt.save(index, output)
    print_facts({"index": output, "images": len(index.names_), "code_size": encoder.out_features}, as_json)


def add(
    index_folder: IndexFolder,
    paths: ImagePaths,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Add images. Those that are there already are passed over, or encoded again if they have changed.

    The work is saved as it goes, so a run that is ended goes on from there the next time.
    """
    from lasc_torch.data.folders import find_images

    images = find_images(paths)
    index = _open(index_folder, device)
    tally = index._add(images, index_folder, paths, skip_unreadable=True)
    with leaving_out(tally.left_out.values(), skip_unreadable, len(images)):
        print_facts({"index": index_folder, "added": len(tally.added), "images": len(index.names_)}, as_json)


def sync(
    index_folder: IndexFolder,
    # As a Path, an empty argument would become the current folder.
    folder: Annotated[
        str | None,
        Argument(metavar="[FOLDER]", help="By default the folders that the index was given before."),
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Follow a folder: add new images, drop deleted ones, encode edited ones again, and find renamed ones."""
    index = _open(index_folder, device)
    tally = index._sync(folder, skip_unreadable=True, save_to=index_folder)
    counts = {name: len(getattr(tally, name)) for name in ("added", "changed", "renamed", "removed")}
    with leaving_out(tally.left_out.values(), skip_unreadable):
        print_facts({"index": index_folder, **counts, "images": len(index.names_)}, as_json)


def remove(
    index_folder: IndexFolder,
    # As a Path, an empty argument would become the current folder.
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images or folders, which may be gone.")],
    as_json: options.Json = False,
) -> None:
    """Remove images from the index. Their files are not touched."""
    index = _open(index_folder, "cpu")
    n_before = len(index.names_)
    n_removed = n_before - len(index.remove(paths).names_)
    lt.save(index, index_folder)
    print_facts({"index": index_folder, "removed": n_removed, "images": len(index.names_)}, as_json)


def search(
    index_folder: IndexFolder,
    paths: ImagePaths,
    top: Annotated[int, Option("--top", "-k", min=1, help="How many matches to give for each query.")] = 5,
    rerank: Rerank = None,
    min_score: Annotated[
        float | None, Option(min=-1, max=1, help="Leave out the matches that score less.", show_default=False)
    ] = None,
    approximate: Approximate = False,
    probes: Annotated[int, Option(min=1, help="How many clusters an approximate search visits.")] = 32,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
    csv: options.Csv = None,
    report: options.Report = None,
) -> None:
    """Find the images most like each query. Prints the query, the rank, the match and their score."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.tasks.search.identity import is_missing

    queries = find_images(paths)
    check_outputs(csv=csv, report=report, inputs=[*paths, *queries])
    index = _open_to_search(index_folder, device)
    index.set_params(**options.image_keywords(None, value_range, bands))
    k = min(top, len(index.names_))
    with Answering(queries, skip_unreadable, index) as inputs:
        found = inputs.answer(
            lambda kept: index.search(kept, k, rerank=rerank, approximate=approximate, probes=probes)
        )
        scores, rows = (each.tolist() for each in found)
        answered, names = inputs.kept(queries), index.names_
        least = -math.inf if min_score is None else min_score
        matches = [
            {"query": query, "rank": rank, "match": Path(names[row]), "score": score}
            | ({"note": "missing: the file is gone"} if is_missing(names[row]) else {})
            for query, *its_own in zip(answered, scores, rows, strict=True)
            for rank, (score, row) in enumerate(zip(*its_own, strict=True), 1)
        ]
        # A bad query's line has NaN, and stays.
        lines = [line for line in inputs.marked(matches, queries) if not line["score"] < least]
        print_rows(lines, as_json, csv, ("query", "rank", "match", "score"))
        if report:
            from lasc_torch.reports.search import write_search_page

            are_cosines = not index._depth(rerank, k)
            write_search_page(
                report,
                index,
                answered,
                scores,
                rows,
                min_score=least,
                approximate=approximate,
                are_cosines=are_cosines,
            )


def duplicates(
    index_folder: IndexFolder,
    min_score: Annotated[
        float | None,
        Option(min=0, max=1, help="The least correlation of two copies' fine detail.", show_default="0.8"),
    ] = None,
    approximate: Approximate = False,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
    csv: options.Csv = None,
    report: options.Report = None,
) -> None:
    """Find copies and edited copies. It deletes nothing.

    Prints the group, the rank, the file, its score, width, height and bytes. Rank 1 is the best copy.
    """
    from lasc_torch.tasks.search.groups import Copy, groups_of

    index = _open(index_folder, device)
    check_outputs(csv=csv, report=report, inputs=[index_folder, *map(Path, index.names_)])
    pairs, scores, faults = index._duplicates(**options.given(min_score=min_score), approximate=approximate)
    groups = groups_of(pairs, scores, index.names_, index._image_settings)
    rows = [
        {"group": number, "rank": rank, **each._asdict()}
        for number, group in enumerate(groups, 1)
        for rank, each in enumerate(group, 1)
    ]
    with leaving_out(faults, skip_unreadable):
        print_rows(rows, as_json, csv, ("group", "rank", *Copy._fields))
        say(f"Groups of copies: {len(groups):,}, with {len(rows):,} of the {len(index.names_):,} images.")
        if report:
            from lasc_torch.reports.search import write_duplicates_page

            write_duplicates_page(report, index, groups)


def evaluate(
    index_folder: IndexFolder,
    queries_folder: Annotated[Path, Argument(metavar="QUERIES", help="A folder of query images.")],
    truth: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table of true pairs, with the columns query and match; with --radius, of positions.",
            show_default="images match if their class folders have the same name",
        ),
    ] = None,
    radius: Annotated[
        float | None,
        Option(
            min=0,
            help="Images match within this distance. --truth then has the columns image, x and y; or image, "
            "latitude and longitude, for metres.",
        ),
    ] = None,
    rerank: Rerank = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
    csv: options.Csv = None,
    report: options.Report = None,
) -> None:
    """Measure recall at 1, 5 and 10, and the mean average precision. --csv gives a row for each query."""
    from lasc_torch.reports.spreadsheets import write_csv
    from lasc_torch.tasks.search.evaluation import summarize

    index = _open_to_search(index_folder, device)
    index.set_params(**options.image_keywords(None, value_range, bands))
    queries, true_rows = _queries_and_truth(queries_folder, truth, radius, index.names_)
    check_outputs(csv=csv, report=report, inputs=[queries_folder, truth, *queries])
    with Answering(queries, skip_unreadable, index) as inputs:
        by_place = inputs.answer(lambda kept: index.rankings(kept, inputs.kept(true_rows), rerank=rerank))
        rankings = {queries[inputs.rows[place]]: ranking for place, ranking in by_place.items()}
        counts = {"queries": len(rankings), "images": len(index.names_)}
        print_facts(counts | summarize(list(rankings.values())), as_json)
        if csv:
            rows = [
                {
                    "query": query,
                    "first_true_rank": each.ranks[0],
                    "average_precision": each.average_precision,
                }
                for query, each in rankings.items()
            ]
            write_csv(csv, rows)
        if report:
            from lasc_torch.reports.search import write_evaluation_page

            write_evaluation_page(report, index, rankings)


def _open(folder: Path, device: str | None) -> "ImageIndex":
    return load_model(folder, lt.ImageIndex, "lasc index build", device)


def _open_to_search(folder: Path, device: str | None) -> "ImageIndex":
    index = _open(folder, device)
    if not index.names_:
        raise ValueError(f"{folder} holds no images; add some with `lasc index add`")
    return index


def _features(backbone: str | None, layer: str | None, image_sizes: str | None) -> "Features":
    from lasc_torch.tasks.search.index import search_features

    layers = options.names_in(layer) or None
    settings = options.given(layer=layers, sizes=options.whole_numbers("--image-sizes", image_sizes))
    if backbone != "sift":
        return search_features(**options.given(model=backbone), **settings)
    if settings:
        raise ValueError("--layer and --image-sizes are for a network; leave them out with --backbone sift")
    return lt.DenseSIFT()


def _queries_and_truth(
    folder: Path, table: Path | None, radius: float | None, names: list[str]
) -> tuple[list[Path], list[set[int]]]:
    from lasc_torch.data.folders import find_images
    from lasc_torch.tasks.search.positions import truth_from_positions
    from lasc_torch.tasks.search.truth import truth_from_classes, truth_from_table

    queries = find_images([folder])
    if radius is not None:
        if table is None:
            raise ValueError("--radius needs a table of positions; give it with --truth")
        return queries, truth_from_positions(table, radius, queries, names)
    if table is not None:
        return queries, truth_from_table(table, queries, names)
    if all(folder in (query, query.parent) for query in queries):
        raise ValueError(f"{folder} has no class folders; give a table of true matches with --truth")
    queries, labels = lt.class_folders(folder)
    return queries, truth_from_classes(queries, labels, names)


app = typer.Typer(help="Search a collection of images by example.", no_args_is_help=True)
for command in (build, add, sync, remove, search, duplicates, evaluate):
    app.command()(without_tracebacks(command))
