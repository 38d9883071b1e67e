"""VLFeat through ctypes: the reference in tests and the peer in benchmarks."""

import ctypes
import ctypes.util
from collections.abc import Iterator
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

import numpy as np

FLOAT = c_uint32(1)
FISHER_IMPROVED = 3
VLAD_NORMALIZE_BLOCKS = 1
GMM_CUSTOM_START = 2


class _DenseSift(ctypes.Structure):
    _fields_ = (
        ("sizes", c_int * 13),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("n_frames", c_int),
        ("descriptor_size", c_int),
        ("frames", POINTER(c_double)),
        ("descriptors", POINTER(c_float)),
    )


def is_installed() -> bool:
    return ctypes.util.find_library("vl") is not None


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(ctypes.util.find_library("vl"))
    library.vl_dsift_new_basic.restype = POINTER(_DenseSift)
    library.vl_gmm_new.restype = c_void_p
    for name in ("means", "covariances", "priors"):
        getattr(library, f"vl_gmm_get_{name}").restype = POINTER(c_float)
    return library


def _floats(array: np.ndarray) -> c_void_p:
    return np.ascontiguousarray(array, np.float32).ctypes.data_as(c_void_p)


def dense_sift_scales(
    image: np.ndarray, bin_sizes: tuple[int, ...] = (4, 6, 8, 10, 12), stride: int = 4
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views of VLFeat's own descriptors and frames at each scale, valid until the next."""
    vl, (height, width) = _library(), image.shape
    smooth = np.empty(image.shape, np.float32)
    for size in bin_sizes:
        w, h, sigma = c_size_t(width), c_size_t(height), c_double(size / 6)
        vl.vl_imsmooth_f(_floats(smooth), w, _floats(image), w, h, w, sigma, sigma)
        handle = vl.vl_dsift_new_basic(width, height, stride, size)
        sift = handle.contents
        sift.flat_window, sift.window_size = 1, 1.5
        vl.vl_dsift_process(handle, _floats(smooth))
        descriptors = np.ctypeslib.as_array(sift.descriptors, (sift.n_frames, 128))
        yield descriptors, np.ctypeslib.as_array(sift.frames, (sift.n_frames, 4))
        vl.vl_dsift_delete(handle)


def dense_sift(image: np.ndarray, *geometry: Any) -> tuple[np.ndarray, np.ndarray]:
    """PHOW's unit-length descriptors of a grey image in [0, 1], and their centres in pixels."""
    scales = [
        (descriptors * (frames[:, 3:] >= 0.005), frames[:, :2].copy())
        for descriptors, frames in dense_sift_scales(image, *geometry)
    ]
    return np.concatenate([d for d, _ in scales]), np.concatenate([c for _, c in scales])


def fisher(data: np.ndarray, means: np.ndarray, variances: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The improved Fisher vector, `(2, M, D)`."""
    m, dim = means.shape
    code = np.empty((2, m, dim), np.float32)
    mixture = _floats(means), c_size_t(dim), c_size_t(m), _floats(variances), _floats(priors)
    rows = _floats(data), c_size_t(len(data))
    _library().vl_fisher_encode(_floats(code), FLOAT, *mixture, *rows, FISHER_IMPROVED)
    return code


def vlad(data: np.ndarray, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """Intra-normalised VLAD, `(M, D)`."""
    m, dim = centers.shape
    code = np.empty((m, dim), np.float32)
    codebook = _floats(centers), c_size_t(dim), c_size_t(m)
    rows = _floats(data), c_size_t(len(data)), _floats(assignments)
    _library().vl_vlad_encode(_floats(code), FLOAT, *codebook, *rows, VLAD_NORMALIZE_BLOCKS)
    return code


def fit_mixture(
    data: np.ndarray, start: list[np.ndarray], n_iter: int, least_variance: float
) -> list[np.ndarray]:
    """Means, variances and priors after `n_iter` steps of EM from those in `start`."""
    vl, (m, dim) = _library(), start[0].shape
    mixture = c_void_p(vl.vl_gmm_new(FLOAT, c_size_t(dim), c_size_t(m)))
    parts = dict(zip(("means", "covariances", "priors"), start, strict=True))
    vl.vl_gmm_set_initialization(mixture, GMM_CUSTOM_START)
    vl.vl_gmm_set_max_num_iterations(mixture, c_size_t(n_iter))
    vl.vl_gmm_set_covariance_lower_bound(mixture, c_double(least_variance))
    for name, array in parts.items():
        getattr(vl, f"vl_gmm_set_{name}")(mixture, _floats(array))
    vl.vl_gmm_em(mixture, _floats(data), c_size_t(len(data)))
    fitted = [
        np.ctypeslib.as_array(getattr(vl, f"vl_gmm_get_{name}")(mixture), array.shape).copy()
        for name, array in parts.items()
    ]
    vl.vl_gmm_delete(mixture)
    return fitted
