// From Python's arrays to the kernels' views. Every shape and index is checked here, and nowhere after.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>

#include "ops.h"

namespace lasc {

template <class T>
using Array = nanobind::ndarray<T, nanobind::c_contig, nanobind::device::cpu>;
using In = Array<const float>;
using Out = Array<float>;
using OptionalOut = std::optional<Out>;
using IndicesIn = Array<const Index>;
using IndicesOut = Array<Index>;
using Sizes = std::vector<Index>;

// Rows, entries and segments are numbered in 32 bits.
constexpr Index kMostItems = std::numeric_limits<std::int32_t>::max() - 64;
constexpr Index kAny = -1;

inline void require(bool holds, const std::string& message) {
    if (!holds) throw std::invalid_argument(message);
}

// `array` as a matrix whose rows are its last axis, if it has this shape. `kAny` fits any size.
template <class T>
Matrix<T> view(const char* name, const Array<T>& array, const Sizes& shape) {
    bool fits = array.ndim() == shape.size();
    Index n_rows = 1;
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
        const Index size = array.shape(axis);
        fits = size <= kMostItems && (shape[axis] == kAny || shape[axis] == size);
        if (axis + 1 < shape.size()) n_rows *= size;
    }
    if (!fits)
        throw std::invalid_argument(std::string("the shape of ") + name +
                                    " does not fit the other arguments");
    return {array.data(), n_rows, static_cast<Index>(array.shape(shape.size() - 1))};
}

inline Indices view_indices(const char* name, const IndicesIn& array, const Sizes& shape, Index end) {
    const Indices indices = view(name, array, shape);
    bool in_range = true;
    for (Index number = 0; number < indices.n_rows * indices.width; ++number) {
        in_range &= static_cast<std::uint64_t>(indices.data[number]) < static_cast<std::uint64_t>(end);
    }
    require(in_range, std::string(name) + " must lie from 0 to " + std::to_string(end - 1));
    return indices;
}

inline Input view_centers(const In& array) {
    const Input centers = view("the centers", array, {kAny, kAny});
    require(centers.n_rows > 0 && centers.width > 0, "the dictionary is empty");
    return centers;
}

inline Subspaces view_subspaces(const In& centers_array, const In& bases_array) {
    const Input centers = view_centers(centers_array);
    const Input bases = view("the bases", bases_array, {centers.n_rows, centers.width, kAny});
    require(bases.width > 0, "the subspaces have no directions");
    return {centers, bases};
}

inline void require_k(Index k, Input centers) {
    require(1 <= k && k <= centers.n_rows, "k must lie from 1 to the size of the dictionary");
}

// Descriptors and the entries that each uses.
struct Assigned {
    Assigned(const In& values_array, const IndicesIn& indices_array, Input centers)
        : values(view("the values", values_array, {kAny, centers.width})),
          indices(view_indices("the indices", indices_array, {values.n_rows, kAny}, centers.n_rows)) {}

    // The shape of what has a number for each pair.
    Sizes pairs() const { return {indices.n_rows, indices.width}; }

    Input values;
    Indices indices;
};

inline Segments view_segments(const IndicesIn& array, Index n_rows, Index n_segments) {
    require(0 <= n_segments && n_segments <= kMostItems, "the number of segments is out of range");
    return {view_indices("the segments", array, {n_rows}, n_segments).data, n_segments};
}

template <class T>
using MomentArrays = std::tuple<Array<T>, Array<T>, Array<T>>;

template <class T>
Moments<T> view_moments(const MomentArrays<T>& arrays, Index n_segments, Index n_entries, Index width) {
    const auto& [first, second, mass] = arrays;
    return {view("the first moments", first, {n_segments, n_entries, width}),
            view("the second moments", second, {n_segments, n_entries, width}),
            view("the masses", mass, {n_segments, n_entries, 1})};
}

// An array that is None is a gradient that is not wanted.
inline Gradients view_gradients(const OptionalOut& to_values, const OptionalOut& to_centers,
                                const OptionalOut& to_bases, Input values, Subspaces subspaces) {
    Gradients gradients{};
    if (to_values) {
        gradients.values = view("the values' gradient", *to_values, {values.n_rows, values.width});
    }
    if (to_centers && to_bases) {
        gradients.centers = view("the centers' gradient", *to_centers, {subspaces.size(), subspaces.dim()});
        gradients.bases =
            view("the bases' gradient", *to_bases, {subspaces.size(), subspaces.dim(), subspaces.p()});
    }
    return gradients;
}

using Pixels = nanobind::ndarray<nanobind::ro, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

// `sizes` is [C, H, W, C, H, W, ...].
inline Images view_images(const Pixels& pixels, const Sizes& sizes) {
    Images images{};
    if (pixels.dtype() == nanobind::dtype<std::uint8_t>()) {
        images.bytes = static_cast<const std::uint8_t*>(pixels.data());
    } else {
        require(pixels.dtype() == nanobind::dtype<float>(), "pixels must be uint8 or float32");
        images.floats = static_cast<const float*>(pixels.data());
    }
    require(sizes.size() % 3 == 0, "each image has three sizes");
    constexpr Index kLongestSide = 1 << 30;
    Index n_left = pixels.size();
    for (size_t first = 0; first < sizes.size() && n_left >= 0; first += 3) {
        const ImageShape shape{sizes[first], sizes[first + 1], sizes[first + 2]};
        require(shape.channels == 1 || shape.channels == 3, "an image has 1 or 3 channels");
        require(
            std::min(shape.height, shape.width) >= 0 && std::max(shape.height, shape.width) <= kLongestSide,
            "an image's side is out of range");
        images.first_pixels.push_back(pixels.size() - n_left);
        n_left -= shape.channels * shape.height * shape.width;
        images.shapes.push_back(shape);
    }
    require(n_left == 0, "the images' sizes do not add up to the number of pixels");
    return images;
}

// Where an op on images writes: all of its descriptors, or the chosen ones.
struct Described {
    const Index* chosen;
    Output values;
    Output xy;
};

inline Described view_described(const std::optional<IndicesIn>& chosen_array, const Out& values,
                                const Out& xy, Index n_rows, Index dim) {
    Indices chosen{};
    if (chosen_array) {
        chosen = view_indices("the chosen rows", *chosen_array, {kAny}, n_rows);
        n_rows = chosen.width;
        require(std::is_sorted(chosen.data, chosen.data + n_rows), "the chosen rows must rise");
    }
    return {chosen.data, view("the descriptors", values, {n_rows, dim}),
            view("the positions", xy, {n_rows, 2})};
}

// Each scale's bin size, Gaussian, window and least mass.
using ScaleTuples = std::vector<std::tuple<Index, std::vector<double>, std::vector<double>, double>>;

inline SiftSettings sift_settings(const ScaleTuples& scales, Index stride, bool root) {
    require(stride >= 1, "the stride must be at least 1");
    SiftSettings settings{{}, stride, root};
    for (const auto& [bin_size, gaussian, window, least_mass] : scales) {
        require(1 <= bin_size && bin_size <= 1 << 16, "a bin size is out of range");
        require(gaussian.size() % 2 == 1 && window.size() == 4, "a scale's filters have the wrong lengths");
        settings.scales.push_back({bin_size,
                                   {gaussian.begin(), gaussian.end()},
                                   {window.begin(), window.end()},
                                   static_cast<float>(least_mass)});
    }
    return settings;
}

}  // namespace lasc
