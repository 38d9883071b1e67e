// Coordinates in the chosen subspaces.
#include "projection.h"

namespace lasc {

// The spare columns let a product read whole panels, and keep the rows out of each other's cache sets.
Projector::Projector(Input values, Subspaces subspaces)
    : values_(values),
      subspaces_(subspaces),
      centered_(kBatchPairs, round_up(subspaces.dim(), 16) + 16, 0),
      coordinates_(kBatchPairs, round_up(subspaces.p(), kPanelWidth), 0),
      padded_basis_(subspaces.p() % kPanelWidth ? subspaces.dim() : 0, coordinates_.width, 0) {}

void Projector::select_basis(Index subspace) {
    const Input basis{subspaces_.basis(subspace), subspaces_.dim(), subspaces_.p()};
    for (Index axis = 0; axis < padded_basis_.n_rows; ++axis) {
        std::copy_n(basis[axis], basis.width, padded_basis_[axis]);
    }
    basis_ = padded_basis_.n_rows ? padded_basis_.data : basis.data;
}

void Projector::compute_batch(Span span, bool with_coordinates) {
    const Index dim = subspaces_.dim();
    const Index n_pairs = span.end - span.begin;
    const float* center = subspaces_.centers[span.entry];
    for (int first = 0; first < size_of_next_batch(span); first += kPanelRows) {
        for (int pair = first; pair < std::min<Index>(first + kPanelRows, n_pairs); ++pair) {
            if (pair + kPanelRows < n_pairs) prefetch(values_[span.begin[pair + kPanelRows].row], dim);
            const float* __restrict value = values_[span.begin[pair].row];
            float* __restrict centered = centered_[pair];
            for (Index axis = 0; axis < dim; ++axis) {
                centered[axis] = value[axis] - center[axis];
            }
        }
        if (!with_coordinates) continue;
        const Index width = coordinates_.width;
        for (Index direction = 0; direction < width; direction += kPanelWidth) {
            Panel z = {};
            multiply_add(z, {centered_[first], centered_.width, 1}, {basis_ + direction, width}, dim);
            float* target = coordinates_[first] + direction;
#pragma GCC unroll 8
            for (int row = 0; row < kPanelRows; ++row) {
                store(target + row * width, z[row][0]);
                store(target + row * width + kLanes, z[row][1]);
            }
        }
    }
}

void project(Input values, Indices indices, Subspaces subspaces, Output coordinates, int n_threads) {
    const Pairs pairs(indices, subspaces.size());
    for_each_projection(values, subspaces, pairs, n_threads, [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            const Pair& pair = batch.pairs[number];
            float* target = coordinates[pair.row * indices.width + pair.place];
            std::copy_n(batch.coordinates[number], subspaces.p(), target);
        }
    });
}

}  // namespace lasc
