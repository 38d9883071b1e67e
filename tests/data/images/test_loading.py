import threading

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import lasc_torch as lt
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import decoding_threads, image_batches, map_in_threads
from tests.data.images.test_images import RGB

CPU = torch.device("cpu")


def test_unreadable_files_are_named(tmp_path):
    Image.fromarray(RGB).save(good := tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:-300])
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "huge.pgm").write_bytes(b"P5 90000 90000 255 ")
    paths = [tmp_path / name for name in ("cut.jpg", "good.jpg", "text.jpg", "huge.pgm", "absent.jpg")]
    faults = lt.find_unreadable(paths)
    assert list(faults) == [0, 2, 3, 4]
    assert all(str(paths[i]) in fault for i, fault in faults.items())
    good.write_bytes(b"")
    assert 1 in lt.find_unreadable(paths)


def test_the_settings_decide_what_is_readable(tmp_path):
    tifffile.imwrite(scan := tmp_path / "scan.tif", RGB[:, :, 0].astype(np.int16) - 1000)
    assert lt.find_unreadable([scan], value_range=[-1000, 0]) == {}
    assert "--bands" in lt.find_unreadable([scan], value_range=[-1000, 0], bands=[1])[0]
    with pytest.raises(
        lt.UnreadableImageError, match=r"(?s)scan.tif: .*--value-range.* and 2 more"
    ) as caught:
        lt.ImageClassifier().fit([RGB, *[scan] * 11, RGB.astype(float)])
    assert list(caught.value.faults) == list(range(1, 13))


def test_batches_keep_the_order():
    images = [np.full((9, 9), i, np.uint8) for i in range(200)]
    batches = list(image_batches(ImageSettings(None).load, images, None, CPU))
    assert len(batches) > 1
    assert [int(image[0, 0, 0]) for batch in batches for image in batch] == list(range(200))


def test_a_batch_on_a_cpu_is_about_a_million_pixels():
    batches = image_batches(ImageSettings().load, [np.zeros((250, 300), np.uint8)] * 30, 640, CPU)
    assert [len(batch) for batch in batches] == [14, 14, 2]


def test_batches_arrive_on_the_device_unchanged(device):
    images = [RGB, RGB[:7, :9, 0] / 255, RGB[5:], torch.rand(3, 5, 6, device=device)]
    [batch] = image_batches(ImageSettings().load, images, 640, device)
    for pixels, image in zip(batch, images, strict=True):
        assert torch.equal(pixels, lt.load_image(image).to(device))


def test_decoding_stays_a_bounded_way_ahead():
    numbers = iter(range(10_000))
    assert next(map_in_threads(str, numbers)) == "0"
    assert next(numbers) == 4 * decoding_threads() + 1


def test_a_stream_that_is_abandoned_waits_for_no_thread():
    has_begun, is_closed, has_ended = (threading.Event() for _ in range(3))

    def work(number):
        if number == 1:
            has_begun.set()
            is_closed.wait(10)
            has_ended.set()

    stream = map_in_threads(work, range(100), n_threads=2, n_ahead=2)
    next(stream)
    assert has_begun.wait(10)
    stream.close()
    assert not has_ended.is_set()
    is_closed.set()


@pytest.mark.parametrize(("processes", "cores", "threads"), [("1", 24, 24), ("4", 24, 6), ("48", 24, 1)])
def test_torchrun_s_processes_share_the_cores(processes, cores, threads, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", processes)
    assert decoding_threads() == threads


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0, "quality": 99}, {"keep_rgb": True}]
)
def test_a_jpeg_decoded_in_place_has_pillow_s_pixels(mode, options, tmp_path):
    Image.fromarray(RGB[:-1, :-3]).convert(mode).save(file := tmp_path / "photo.jpg", **options)
    assert np.array_equal(lt.load_image(file).permute(1, 2, 0), np.atleast_3d(Image.open(file)))
