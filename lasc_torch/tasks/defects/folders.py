"""Which folders hold good images and which defective ones, to judge by their names."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from lasc_torch.data.folders import find_images

_GOOD_WORDS = re.compile("good|ok|okay|normal|pass(ed)?|accept(ed)?|flawless|intact|healthy")
_BAD_WORDS = re.compile(
    "bad|ng|nok|ko|def|defect(s|ive)?|anomal(y|ies|ous)|abnormal|fail(ed)?|faulty|reject(s|ed)?|broken|damaged"
)
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NEGATION = re.compile("^(not|non|no|without)(?=.)|(?<=.)free$")


def is_named_good(name: str) -> bool | None:
    """Whether a folder's name says good or bad. None if it says neither.

    Example:
        >>> [is_named_good(name) for name in ("OK", "caps_defect-free", "NG", "notGood", "crack", "looks")]
        [True, True, False, False, None, None]
    """
    words = [word.lower() for word in _WORD.findall(name)]
    # `not_ok` and `defect_free` are read as `notok` and `defectfree`.
    pairs = [first + second for first, second in pairwise(words)]
    verdicts = [verdict for word in (*pairs, *words) if (verdict := _verdict(word)) is not None]
    return verdicts[0] if verdicts else None


def _verdict(word: str) -> bool | None:
    for stem, is_negated in ((word, False), (_NEGATION.sub("", word), True)):
        if _GOOD_WORDS.fullmatch(stem) or _BAD_WORDS.fullmatch(stem):
            return bool(_GOOD_WORDS.fullmatch(stem)) != is_negated
    return None


def _is_a_verdict(folder: Path) -> bool:
    """Whether its whole name is one, as in `OK` or `good_2`, and not as in `caps_ok`."""
    return _verdict(re.sub("[^a-z]", "", folder.name.lower())) is not None


def good_images(paths: Sequence[Path]) -> list[Path]:
    """The images at or below `paths`, unless the folders' names say that only some of them are good.

    That is so if some are named good and others bad, or if one whose whole name is a verdict has others
    beside it, such as `crack`. Names above a given folder do not count.
    """
    images = []
    # From each given folder down to each that holds images.
    routes = []
    for path in paths:
        found = find_images([path])
        images += found
        top = Path(os.path.abspath(path if path.is_dir() else path.parent))
        for folder in dict.fromkeys(Path(os.path.abspath(image.parent)) for image in found):
            routes.append(tuple(each for each in [folder, *folder.parents][::-1] if each.is_relative_to(top)))
    tops = {each: route[0] for route in routes for each in route if is_named_good(each.name) is not None}
    # A project's folder may be called `defects` or `ok_or_not`, which says nothing of those in it.
    for folder in {parent for each in tops for parent in each.parents} & set(tops):
        if not (is_named_good(folder.name) and _is_a_verdict(folder)):
            del tops[folder]
    good = [folder for folder in tops if is_named_good(folder.name)]
    bad = [folder for folder in tops if not is_named_good(folder.name)]
    unnamed = [route for route in dict.fromkeys(routes) if tops.keys().isdisjoint(route)]
    beside = (
        (folder, route[-1])
        for folder in filter(_is_a_verdict, tops)
        for route in unnamed
        if route[0] == tops[folder] or route[0].parent == folder.parent
    )
    if pair := (good[0], bad[0]) if good and bad else next(beside, None):
        suggested = min(good, key=lambda folder: folder.parent.name != "train", default=pair[1])
        raise ValueError(
            f"by their names, {pair[0]} and {pair[1]} do not both hold good images, and both would be learnt "
            f"as good; give only folders of good images, such as {suggested}, or --all-good if all are"
        )
    return images
