import shutil
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import lasc_torch as lt
from lasc_torch.tasks.search.groups import group_numbers
from tests.tasks.search.pictures import decoded, leaves, small_index, write_leaves

SIDE = 160


def captioned(picture):
    picture = ImageOps.expand(picture, (0, 0, 0, 20))
    ImageDraw.Draw(picture).text((5, 130), "Summer, 2019", "white", font_size=18)
    return picture


EDITS = {
    "resized.png": lambda picture: picture.resize((120, 130)),
    "cropped.png": lambda picture: picture.crop((20, 8, 150, 140)),
    "recompressed.jpg": lambda picture: picture,
    "recoloured.png": lambda picture: picture.point(lambda level: 255 * (level / 255) ** 0.7),
    "turned.png": lambda picture: picture.rotate(90),
    "tilted.png": lambda picture: picture.rotate(5, Image.Resampling.BICUBIC),
    "mirrored.png": ImageOps.mirror,
    "captioned.png": captioned,
}


def as_set(pairs):
    return set(map(tuple, pairs.tolist()))


@pytest.fixture
def originals(tmp_path):
    return write_leaves(tmp_path / "photos", range(12), SIDE)


def test_each_kind_of_edit_is_found_and_nothing_else(originals, tmp_path):
    for (name, edit), original in zip(EDITS.items(), originals, strict=False):
        edit(Image.open(original)).save(tmp_path / name, quality=40)
    lt.save(small_index().fit([*originals, *(tmp_path / name for name in EDITS)]), tmp_path / "index")
    index = lt.load(tmp_path / "index")
    pairs, scores = index.duplicates()
    assert as_set(pairs) == {(row, 12 + row) for row in range(len(EDITS))}
    assert 0.8 <= scores.min() <= scores.max() <= 1
    assert (np.diff(scores) <= 0).all()
    assert as_set(index.duplicates(float(scores[3]))[0]) == as_set(pairs[:4])


def test_pictures_that_share_a_layout_or_only_overlap_are_no_copies():
    def on_a_plate(seed):
        plate = Image.new("RGB", (SIDE, SIDE), "white")
        ImageDraw.Draw(plate).ellipse((5, 5, 155, 155), "grey", "black", 6)
        plate.paste(leaves(seed, 100), (30, 30))
        return plate

    wide = leaves(50, 260)
    pairs, scores = (
        small_index()
        .fit([*map(on_a_plate, range(6)), wide.crop((0, 0, 160, 160)), wide.crop((70, 0, 230, 160))])
        .duplicates()
    )
    assert (pairs.shape, scores.shape) == ((0, 2), (0,))


def test_slides_that_differ_in_their_words_are_no_copies_but_one_with_a_stamp_is():
    def slide(words):
        picture = Image.new("RGB", (400, 400), "white")
        picture.paste(leaves(0, 90), (270, 200))
        for top, text in (
            (30, "Quarterly review"),
            (70, "Example Corp, 2019"),
            (320, "Confidential"),
            (130, words),
        ):
            ImageDraw.Draw(picture).text((40, top), text, "black", font_size=26)
        return picture

    slides = [slide(words) for words in ("Sales rose by a tenth", "Hiring is on hold", "Why we moved office")]
    stamped = slides[1].copy()
    ImageDraw.Draw(stamped).text((40, 220), "DRAFT", "red", font_size=50)
    assert small_index().fit([*slides, stamped]).duplicates()[0].tolist() == [[1, 3]]


def test_a_copy_that_has_lost_its_faint_detail_is_found(tmp_path):
    sky = Image.fromarray(np.random.default_rng(0).normal(180, 1.5, (400, 400)).astype(np.uint8)).convert(
        "RGB"
    )
    for seed in range(4):
        sky.paste(leaves(seed, 400).crop((0, 0, 400, 170)), (0, 230))
        sky.save(tmp_path / f"{seed}.png")
    sky.save(tmp_path / "3.webp", quality=10)
    assert small_index().fit(sorted(tmp_path.iterdir())).duplicates()[0].tolist() == [[3, 4]]


def test_two_chequerboards_are_no_copies_though_one_is_like_a_crop_of_the_other():
    y, x = np.mgrid[:SIDE, :SIDE]
    boards = [(60 + 150 * ((x // size + y // size) % 2)).astype(np.uint8) for size in (16, 18, 20, 24)]
    assert len(small_index().fit(boards).duplicates(0.5)[0]) == 0


def test_a_thumbnail_does_not_join_pictures_that_differ_only_in_their_grain():
    chance, scene = (
        np.random.default_rng(0),
        np.asarray(leaves(0, 64).convert("L").resize((400, 400), Image.Resampling.BICUBIC)),
    )
    grains = [np.kron(chance.normal(0, 11, (200, 200)), np.ones((2, 2))) for _ in range(2)]
    shots = [Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8)) for grain in grains]
    assert small_index().fit([*shots, shots[1].resize((200, 200))]).duplicates()[0].tolist() == [[1, 2]]


def test_more_copies_than_candidates_make_one_group(originals, tmp_path):
    Image.open(originals[0]).crop((10, 10, 150, 150)).save(tmp_path / "cropped.png")
    Image.new("L", (SIDE, SIDE)).save(tmp_path / "blank.png")
    sources = [originals[0]] * 14 + [tmp_path / "cropped.png"] * 14 + [tmp_path / "blank.png"] * 2
    copies = [shutil.copy(source, tmp_path / f"{number}.png") for number, source in enumerate(sources)]
    groups = group_numbers(small_index().fit([*originals[1:], *copies]).duplicates()[0], 41)
    assert groups.tolist() == [*range(11), *[11] * 28, 12, 12]


def test_a_row_of_growing_crops_is_one_group_in_whatever_order_they_are_tried(originals):
    picture = leaves(40, 240)
    crops = [picture.crop((margin, margin, 240 - margin, 240 - margin)) for margin in range(0, 42, 3)]
    groups = group_numbers(small_index().fit([*originals, *crops]).duplicates()[0], 26)
    assert groups.tolist() == [*range(12), *[12] * 14]


def test_a_file_that_is_gone_is_no_copy(originals, tmp_path):
    copies = [shutil.copy(path, tmp_path) for path in originals[:2]]
    index = small_index().fit([*originals, *copies])
    originals[0].unlink()
    with pytest.warns(UserWarning, match="were left out: 1;"):
        assert as_set(index.duplicates()[0]) == {(1, 13)}


def test_a_copy_that_has_become_a_link_is_none(originals, tmp_path):
    shutil.copy(originals[0], tmp_path / "copy.png")
    index = small_index().fit([tmp_path / "copy.png", *originals[:3]])
    (tmp_path / "copy.png").unlink()
    (tmp_path / "copy.png").symlink_to(originals[0])
    assert len(index.duplicates()[0]) == 0


def test_rows_follow_a_removal_and_few_rows_give_no_pairs(originals, tmp_path):
    index = small_index().fit([*originals[:4], shutil.copy(originals[3], tmp_path)]).remove(originals[:2])
    with decoded() as names:
        assert index.remove(originals[2:3]).duplicates()[0].tolist() == [[0, 1]]
    assert not names
    for _ in range(2):
        assert index.remove(index.names_[:1]).duplicates()[0].shape == (0, 2)


def test_images_that_were_given_as_pixels_are_asked_for_again_after_loading(tmp_path):
    pictures = [leaves(seed, SIDE) for seed in range(5)]
    pictures.append(ImageOps.mirror(pictures[2]))
    index = small_index().fit(pictures[:5]).add(pictures[5:])
    assert index.duplicates()[0].tolist() == [[2, 5]]
    lt.save(index, tmp_path / "index")
    with pytest.raises(ValueError, match="images=images"):
        lt.load(tmp_path / "index").duplicates()
    assert lt.load(tmp_path / "index").duplicates(images=pictures)[0].tolist() == [[2, 5]]


def test_approximate_candidates(originals, tmp_path):
    pytest.importorskip("faiss")
    index = small_index().fit([*originals, shutil.copy(originals[3], tmp_path)])
    assert index.duplicates(approximate=True)[0].tolist() == [[3, 12]]


@pytest.mark.slow
def test_the_default_keeps_bottles_from_one_camera_apart_and_finds_their_copies(data, tmp_path):
    bottles = sorted((data / "defects/bottle/train/good").iterdir())[:25]
    photos = Random(0).sample(sorted((data / "scene15/train").glob("*/*.jpg")), len(EDITS))
    for (name, edit), path in zip(EDITS.items(), photos, strict=True):
        picture = Image.open(path).convert("RGB").resize((SIDE, SIDE))
        picture.save(tmp_path / f"original-{name}.png")
        edit(picture).save(tmp_path / name, quality=40)
    Image.open(bottles[0]).resize((200, 200)).save(tmp_path / "bottle.png")
    made = [tmp_path / form.format(name) for form in ("original-{}.png", "{}") for name in EDITS]
    pairs, _ = lt.ImageIndex().fit([*made, *bottles, tmp_path / "bottle.png"]).duplicates()
    assert as_set(pairs) == {(row, 8 + row) for row in range(8)} | {(16, 41)}
