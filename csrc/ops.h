// The kernels. `lasc_torch/ops/` documents each under the same name; `bindings.cpp` checks their arguments.
//
// N is the number of descriptors and D their dimension, M the number of dictionary entries, p a
// subspace's dimension and k the number of entries that a descriptor uses. Every output is written in full.
// With `in_bytes` a kernel multiplies in 8 bits, as `bytes.h` says, and sums the results in floats.
#pragma once

#include <optional>
#include <vector>

#include "matrix.h"

namespace lasc {

struct Subspaces {
    Input centers;  // (M, D)
    Input bases;    // (M * D, p)

    Index size() const { return centers.n_rows; }
    Index dim() const { return centers.width; }
    Index p() const { return bases.width; }
    const float* basis(Index subspace) const { return bases[subspace * dim()]; }
};

struct Segments {
    const Index* of_row;  // (N)
    Index count;
};

// Sums of w z, w z^2 and w. The row of a segment and an entry is `segment * M + entry`.
template <class T>
struct Moments {
    Matrix<T> first;
    Matrix<T> second;
    Matrix<T> mass;

    void clear() const {
        first.fill(0);
        second.fill(0);
        mass.fill(0);
    }
};

// A gradient that is not wanted has no rows.
struct Gradients {
    Output values;   // (N, D)
    Output centers;  // (M, D)
    Output bases;    // (M * D, p)
};

struct ImageShape {
    Index channels;
    Index height;
    Index width;
};

// Images end to end, channels first, in one of the two types.
struct Images {
    const std::uint8_t* bytes;
    const float* floats;
    std::vector<ImageShape> shapes;
    std::vector<Index> first_pixels;

    // Calls `read(pixels, white)` with an image's pixels in their own type, and the level that stands for 1.
    template <class Read>
    void visit(Index image, Read read) const {
        if (bytes) {
            read(bytes + first_pixels[image], 255.0f);
        } else {
            read(floats + first_pixels[image], 1.0f);
        }
    }
};

// One scale of dense SIFT; see `lasc_torch/backends/sift_geometry.py`.
struct SiftScale {
    Index bin_size;
    std::vector<float> gaussian;
    std::vector<float> window;
    float least_mass;
};

struct SiftSettings {
    std::vector<SiftScale> scales;
    Index stride;
    bool root;
};

// The regions of a pyramid. A position's band is the sum of its cells' numbers in each of the cuts.
struct Regions {
    std::vector<Index> cuts_down;
    std::vector<Index> cuts_across;

    Index count() const;
    Index at(float x, float y) const;
};

void search_centers(Input values, Input centers, float scale, bool with_log_total, bool in_bytes,
                    Output scores, Matrix<Index> indices, float* log_totals, int n_threads);

void search_centers_backward(Input grad_distances, Input values, Indices indices, Input centers,
                             Output grad_values, Output grad_centers, int n_threads);

// With no `bias` the score is the residual's.
void search_subspaces(Input values, Subspaces subspaces, const float* bias, bool with_log_total,
                      Matrix<Index> indices, float* log_totals, int n_threads);

void project(Input values, Indices indices, Subspaces subspaces, bool in_bytes, Output coordinates,
             int n_threads);

void project_backward(Input grad_coordinates, Input values, Indices indices, Subspaces subspaces,
                      Gradients gradients, int n_threads);

void energies(Input values, Indices indices, Subspaces subspaces, bool residual, bool in_bytes, Output out,
              int n_threads);

void pool_moments(Input values, Indices indices, Subspaces subspaces, Input weights, Segments segments,
                  bool in_bytes, Moments<float> sums, int n_threads);

void pool_moments_backward(Moments<const float> grad_sums, Input values, Indices indices, Subspaces subspaces,
                           Input weights, Segments segments, Gradients gradients, Output grad_weights,
                           int n_threads);

// `sums.second` has no rows.
void pool_residuals(Input values, Indices indices, Input centers, Input weights, Segments segments,
                    Moments<float> sums, int n_threads);

// The sums are of y - mu, not yet divided by sigma. `weights` may be null.
void pool_posteriors(Input values, Input means, Input log_variances, const float* log_priors,
                     float least_posterior, const float* weights, Segments segments, bool in_bytes,
                     Moments<float> sums, int n_threads);

Index count_descriptors(const Images& images, const SiftSettings& settings);

// `chosen` may be null. Otherwise it holds the rising number of the descriptor for each row of `values`.
void dense_sift(const Images& images, const SiftSettings& settings, const Index* chosen, Output values,
                Output xy, int n_threads);

constexpr int kColorSize = 96;

Index count_color_descriptors(const Images& images, Index cell_size);

// `chosen` is as for `dense_sift`.
void dense_color(const Images& images, Index cell_size, const Index* chosen, Output values, Output xy,
                 int n_threads);

// Of the `shortlist` nearest centres, each scores `bias - precision |y - mu|^2 + |z|^2` in `subspaces`.
struct Likelihood {
    Subspaces subspaces;
    const float* bias;
    const float* precisions;
    Index shortlist;
    float discount;  // It is taken off each winner's weight.
};

// The sums of w z z^T in `subspaces`. The row of an image, an entry and an axis is `(image * M + entry) * d +
// axis`.
struct Products {
    Subspaces subspaces;
    Output sums;
};

// Subspaces of 130 dimensions take `position * (xy - 0.5)` as the last two. With a `likelihood`, the
// winners and their weights follow its scores, and not the distance.
void pool_sift_moments(const Images& images, const SiftSettings& settings, float position,
                       Subspaces subspaces, float scale, Index k, const std::optional<Likelihood>& likelihood,
                       const Regions& regions, bool in_bytes, Moments<float> sums,
                       const std::optional<Products>& products, int n_threads);

}  // namespace lasc
