// Coordinates in the chosen subspaces.
#include "projection.h"

namespace lasc {

// The spare columns let a product read whole panels, and keep the rows out of each other's cache sets.
Projector::Projector(Input values, Subspaces subspaces)
    : values_(values),
      subspaces_(subspaces),
      centered_(kBatchPairs, round_up(subspaces.dim(), 16) + 16, 0),
      coordinates_(kBatchPairs, round_up(subspaces.p(), kPanelWidth), 0),
      panels_(coordinates_.width / kPanelWidth, subspaces.dim() * kPanelWidth) {}

void Projector::select_basis(Index subspace) {
    const Input basis{subspaces_.basis(subspace), subspaces_.dim(), subspaces_.p()};
    for (Index axis = 0; axis < basis.n_rows; ++axis) {
        for (Index direction = 0; direction < coordinates_.width; direction += kLanes) {
            const Index n_left = basis.width - direction;
            float* target = panels_[direction / kPanelWidth] + axis * kPanelWidth + direction % kPanelWidth;
            store(target, n_left > 0 ? load_first(basis[axis] + direction, n_left) : Floats{});
        }
    }
}

void Projector::center_rows(Span span, int first) {
    const Index dim = subspaces_.dim();
    const float* center = subspaces_.centers[span.entry];
    const float* values[kPanelRows];
    for (int row = 0; row < kPanelRows; ++row) {
        values[row] = values_[span.begin[std::min<Index>(first + row, span.end - span.begin - 1)].row];
    }
    float* centered = centered_[first];
    const Index stride = centered_.width;
    for (Index axis = 0; axis < dim; axis += kLanes) {
        const Floats shift = load_first(center + axis, dim - axis);
#pragma GCC unroll 8
        for (int row = 0; row < kPanelRows; ++row) {
            store(centered + row * stride + axis, load_first(values[row] + axis, dim - axis) - shift);
        }
    }
}

void Projector::compute_batch(Span span, bool with_coordinates) {
    const Index dim = subspaces_.dim();
    const Index n_panels = with_coordinates ? panels_.n_rows : 0;
    const Index width = coordinates_.width;
    for (int first = 0; first < size_of_next_batch(span); first += kPanelRows) {
        center_rows(span, first);
        // The next rows are fetched a few at a time, as a burst of all would stall the products.
        Index next = first + kPanelRows;
        for (Index panel = 0; panel < n_panels; ++panel) {
            const Index due = first + kPanelRows + (panel + 1) * kPanelRows / n_panels;
            for (; next < std::min<Index>(due, span.end - span.begin); ++next) {
                prefetch(values_[span.begin[next].row], dim);
            }
            Panel z = {};
            multiply_add(z, {centered_[first], centered_.width, 1}, {panels_[panel], kPanelWidth}, dim);
            float* target = coordinates_[first] + panel * kPanelWidth;
#pragma GCC unroll 8
            for (int row = 0; row < kPanelRows; ++row) {
                store(target + row * width, z[row][0]);
                store(target + row * width + kLanes, z[row][1]);
            }
        }
    }
}

void project(Input values, Indices indices, Subspaces subspaces, Output coordinates, int n_threads) {
    const Pairs pairs(indices, subspaces.size(), n_threads);
    for_each_projection(values, subspaces, pairs, n_threads, [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            const Pair& pair = batch.pairs[number];
            float* target = coordinates[pair.row * indices.width + pair.place];
            std::copy_n(batch.coordinates[number], subspaces.p(), target);
        }
    });
}

}  // namespace lasc
