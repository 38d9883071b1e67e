"""Every op as a short formula, for float64 tensors. Each takes the custom op's leading arguments."""

import io
import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image


def center_scores(values, centers, scale):
    return -scale * (values[:, None] - centers).square().sum(2)


def subspace_scores(values, centers, bases, bias):
    offsets = values[:, None] - centers
    inside = torch.einsum("nmd,mdp->nmp", offsets, bases).square().sum(2)
    return inside - offsets.square().sum(2) if bias is None else bias - inside


def project(values, indices, centers, bases):
    return torch.einsum("nkd,nkdp->nkp", values[:, None] - centers[indices], bases[indices])


def energies(values, indices, centers, bases, residual):
    inside = project(values, indices, centers, bases).square().sum(2)
    return (values[:, None] - centers[indices]).square().sum(2) - inside if residual else inside


def _pooled(terms, indices, weights, segments, n_segments, n_entries):
    keys = (segments[:, None] * n_entries + indices).flatten()
    sums = terms.new_zeros(n_segments * n_entries, terms.shape[2])
    return sums.index_add(0, keys, (weights[:, :, None] * terms).flatten(0, 1)).unflatten(0, (-1, n_entries))


def _moments(z, *pooling):
    return tuple(_pooled(terms, *pooling) for terms in (z, z * z, torch.ones_like(z[:, :, :1])))


def pool_moments(values, indices, centers, bases, weights, segments, n_segments):
    z = project(values, indices, centers, bases)
    return _moments(z, indices, weights, segments, n_segments, len(centers))


def pool_residuals(values, indices, centers, weights, segments, n_segments):
    residuals = values[:, None] - centers[indices]
    first, _, mass = _moments(residuals, indices, weights, segments, n_segments, len(centers))
    return first, mass


def pool_posteriors(values, means, log_variances, log_priors, weights, segments, n_segments):
    z = (values[:, None] - means) / (log_variances / 2).exp()
    posteriors = (log_priors - (z.square() + log_variances).sum(2) / 2).softmax(1)
    amounts = posteriors * (posteriors > 1e-6) * (1 if weights is None else weights[:, None])
    everyone = torch.arange(len(means)).expand_as(posteriors)
    return _moments(z, everyone, amounts, segments, n_segments, len(means))


def _filtered(maps, taps):
    """`(C, H, W)`, with the borders repeated."""
    padded = F.pad(maps[:, None], [len(taps) // 2] * 4, "replicate")
    return F.conv2d(padded, torch.outer(taps, taps)[None, None])[:, 0]


def _sift_scale(gray, size, stride):
    reach = math.ceil(size / 2)
    gaussian = (-0.5 * (torch.arange(-reach, reach + 1).double() / (size / 6)) ** 2).exp()
    down, across = torch.gradient(_filtered(gray[None], gaussian / gaussian.sum())[0])
    apart = (torch.atan2(down, across) * 4 / math.pi - torch.arange(8)[:, None, None] + 4) % 8 - 4
    votes = torch.hypot(down, across) * (1 - apart.abs()).clamp(min=0)
    offsets = torch.arange(1 - size, size).double()
    cells = _filtered(votes, 1 - offsets.abs() / size)
    window = torch.stack(
        [(-0.5 * ((offsets / size + cell - 1.5) / 1.5) ** 2).exp().mean() for cell in range(4)]
    )
    height, width = gray.shape
    for y in range(0, height - 3 * size, stride):
        for x in range(0, width - 3 * size, stride):
            patch = cells[:, y : y + 3 * size + 1 : size, x : x + 3 * size + 1 : size] * torch.outer(
                window, window
            )
            is_blank = patch.sum() < 0.005 * (3 * size + 1) ** 2
            histogram = F.normalize(patch.permute(1, 2, 0).flatten(), dim=0).clamp(max=0.2) * ~is_blank
            yield histogram, [(x + 1.5 * size + 0.5) / width, (y + 1.5 * size + 0.5) / height]


def dense_sift(images, bin_sizes, stride, root):
    values = [torch.zeros(0, 128).double()]
    xy = []
    for image in images:
        image = image.double() / (255 if image.dtype == torch.uint8 else 1)
        gray = image[0] if len(image) == 1 else 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]
        for size in bin_sizes:
            for histogram, position in _sift_scale(gray, size, stride) if min(gray.shape) > 3 * size else ():
                values.append(F.normalize(histogram.sqrt() if root else histogram, dim=0)[None])
                xy.append(position)
    return torch.cat(values), torch.tensor(xy).view(-1, 2)


def dense_color(images, cell_size):
    opponents = torch.tensor([[1, -1, 0], [1, 1, -2], [1, 1, 1]]).double()
    opponents = F.normalize(opponents) * torch.tensor([[1], [1], [0.5]])
    values = [torch.zeros(0, 96).double()]
    xy = []
    side = 4 * cell_size
    for image in images:
        rgb = image.double().expand(3, -1, -1) / (255 if image.dtype == torch.uint8 else 1)
        channels = torch.einsum("oc,chw->ohw", opponents, rgb)
        height, width = image.shape[1:]
        for y in range(0, height - side + 1, cell_size):
            for x in range(0, width - side + 1, cell_size):
                cells = channels[:, y : y + side, x : x + side].reshape(3, 4, cell_size, 4, cell_size)
                numbers = torch.cat([cells.mean((2, 4)), cells.std((2, 4), correction=0)])
                values.append(numbers.permute(1, 2, 0).reshape(1, 96))
                xy.append([(x + side / 2) / width, (y + side / 2) / height])
    return torch.cat(values), torch.tensor(xy).view(-1, 2)


def normalize(pooled, power, block_norm):
    code = pooled.sign() * pooled.abs() ** power
    for dims, exponent in (((4,), block_norm), ((2, 3, 4), 1), ((1, 2, 3, 4), 1)):
        code = code / code.square().sum(dims, keepdim=True).sqrt().clamp(min=0.1) ** exponent
    return code.flatten(1)


def spread_centers(points, draws):
    between = (points[:, None] - points).square().sum(2)
    chosen = []
    for draw in draws:
        odds = between[chosen].amin(0) if chosen else torch.ones(len(points))
        candidates = [int((odds.cumsum(0) < share * odds.sum()).sum()) for share in draw]
        chosen.append(min(candidates, key=lambda each: float(between[[*chosen, each]].amin(0).sum())))
    return chosen


def _levels(image):
    return image.double().numpy() / (255 if image.dtype == torch.uint8 else 1)


def resize(image, height, width):
    """By Pillow."""
    planes = (Image.fromarray(plane.astype("float32")) for plane in _levels(image))
    resized = [np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes]
    return torch.tensor(np.stack(resized)).expand(3, -1, -1)


def glance(image):
    levels = _levels(image)
    rows, columns = (side // 2 for side in levels.shape[1:])
    half = levels[:, : 2 * rows, : 2 * columns].reshape(len(levels), rows, 2, columns, 2).mean((0, 2, 4))
    slopes = np.hypot(half[1:, 1:] - half[:-1, 1:], half[1:, 1:] - half[1:, :-1]) / 2
    tiles = [slopes[y : y + 8, x : x + 8] for y in range(0, rows - 1, 8) for x in range(0, columns - 1, 8)]
    blankness = np.mean([tile.mean() < 0.005 for tile in tiles] or [1])
    grid = levels[:, ::3, ::3]
    pairs = [(grid[:, 1:], grid[:, :-1]), (grid[..., 1:], grid[..., :-1])]
    pairs = pairs if min(levels.shape[1:]) > 3 else [(levels, levels)]
    extent = min(np.maximum(*pair).min() for pair in pairs), max(np.minimum(*pair).max() for pair in pairs)
    spreads = np.ptp(levels, (1, 2)).max(), np.ptp(levels, 0).max()
    return [levels.mean(), levels.max(), spreads[0], blankness, spreads[1], *extent]


def with_repeated_chroma(content):
    """A 4:2:0 JPEG as a card decodes it, by JFIF's formula. A draft of half the size has the samples."""
    whole, half = (Image.open(io.BytesIO(content)) for _ in range(2))
    width, height = whole.size
    whole.draft("YCbCr", None)
    half.draft("YCbCr", (width // 2, height // 2))
    _, blue, red = np.asarray(half).repeat(2, 0).repeat(2, 1)[:height, :width].transpose(2, 0, 1) - 128.0
    offsets = np.stack([1.402 * red, -0.34414 * blue - 0.71414 * red, 1.772 * blue])
    return torch.tensor(np.floor(np.asarray(whole)[..., 0] + offsets + 0.5).clip(0, 255).astype(np.uint8))


def jpeg_of_noise(height, width):
    """As a card decodes it, and as Pillow does. Nothing in it is clipped."""
    noise = np.random.default_rng(width).integers(80, 176, (height, width, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", quality=98, subsampling="4:2:0")
    return with_repeated_chroma(file.getvalue()), torch.tensor(
        np.asarray(Image.open(file)).transpose(2, 0, 1)
    )
