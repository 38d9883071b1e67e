// Coordinates in the chosen subspaces.
#include "projection.h"

namespace lasc {

Projection::Projection(const Descriptors& descriptors, Subspaces subspaces, int n_threads)
    : Projection(descriptors.floats, subspaces) {
    if (!descriptors.bytes) return;
    bytes = &*descriptors.bytes;
    const Index dim = subspaces.dim();
    byte_bases.emplace(subspaces.size() * n_panels(), dim);
    const auto make_shift = [&] { return std::vector<float>(dim); };
    parallel_for(subspaces.size(), n_threads, make_shift, [&](std::vector<float>& shift, Index subspace) {
        for (Index axis = 0; axis < dim; ++axis) {
            shift[axis] = bytes->origin().point[axis] - subspaces.centers[subspace][axis];
        }
        const float* next = subspace + 1 < subspaces.size() ? subspaces.basis(subspace + 1) : nullptr;
        byte_bases->set(subspace * n_panels(), {subspaces.basis(subspace), dim, subspaces.p()}, shift.data(),
                        {}, next);
    });
}

// The spare columns let a product read whole panels, and keep the rows out of each other's cache sets.
Projector::Projector(const Projection& projection)
    : projection_(projection),
      centered_(kBatchPairs, round_up(projection.subspaces.dim(), 16) + 16, 0),
      coordinates_(kBatchPairs, projection.n_panels() * kPanelWidth, 0),
      panels_(projection.n_panels(), projection.subspaces.dim() * kPanelWidth) {}

void Projector::select_basis(Index subspace) {
    const Subspaces subspaces = projection_.subspaces;
    const Input basis{subspaces.basis(subspace), subspaces.dim(), subspaces.p()};
    for (Index axis = 0; axis < basis.n_rows; ++axis) {
        for (Index direction = 0; direction < coordinates_.width; direction += kLanes) {
            const Index n_left = basis.width - direction;
            float* target = panels_[direction / kPanelWidth] + axis * kPanelWidth + direction % kPanelWidth;
            store(target, n_left > 0 ? load_first(basis[axis] + direction, n_left) : Floats{});
        }
    }
}

void Projector::center_rows(Span span, int first) {
    const Index dim = projection_.subspaces.dim();
    const float* center = projection_.subspaces.centers[span.entry];
    const float* values[kPanelRows];
    for (int row = 0; row < kPanelRows; ++row) {
        values[row] =
            projection_.values[span.begin[std::min<Index>(first + row, span.end - span.begin - 1)].row];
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
    const Index dim = projection_.subspaces.dim();
    const Index n_panels = with_coordinates ? panels_.n_rows : 0;
    const Index width = coordinates_.width;
    for (int first = 0; first < size_of_next_batch(span); first += kPanelRows) {
        center_rows(span, first);
        // The next rows are fetched a few at a time, as a burst of all would stall the products.
        Index next = first + kPanelRows;
        for (Index panel = 0; panel < n_panels; ++panel) {
            const Index due = first + kPanelRows + (panel + 1) * kPanelRows / n_panels;
            for (; next < std::min<Index>(due, span.end - span.begin); ++next) {
                prefetch(projection_.values[span.begin[next].row], dim);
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

void Projector::compute_byte_batch(Span span) {
    static_assert(kPanelWidth == ByteColumns::kWidth);
    const ByteRows& bytes = *projection_.bytes;
    const Index n_panels = panels_.n_rows;
    const Index depth = bytes.depth();
    const Index width = coordinates_.width;
    const Index last = span.end - span.begin - 1;
    for (int first = 0; first < size_of_next_batch(span); first += kPanelRows) {
        const Quad* levels[kPanelRows];
        Grid grids[kPanelRows];
#pragma GCC unroll 8
        for (int row = 0; row < kPanelRows; ++row) {
            const Index number = span.begin[std::min<Index>(first + row, last)].row;
            levels[row] = bytes.quads(number);
            grids[row] = bytes.grid(number);
            bytes.prefetch(span.begin[std::min<Index>(first + row + 2 * kPanelRows, last)].row);
        }
        for (Index panel = 0; panel < n_panels; ++panel) {
            const Index its_panel = span.entry * n_panels + panel;
            Ints dots[kPanelRows][kPanelVectors];
            const auto levels_at = [&](int row, Index step) { return levels[row][step]; };
            multiply<true>(dots, levels_at, projection_.byte_bases->quads(its_panel), kPanelWidth, depth);
            const ByteColumns::Terms& terms = projection_.byte_bases->terms(its_panel);
            float* target = coordinates_[first] + panel * kPanelWidth;
#pragma GCC unroll 2
            for (int vector = 0; vector < kPanelVectors; ++vector) {
                const Floats units = load(terms.units + vector * kLanes);
                const Floats totals = load(terms.totals + vector * kLanes);
                const Floats intercepts = load(terms.intercepts + vector * kLanes);
#pragma GCC unroll 8
                for (int row = 0; row < kPanelRows; ++row) {
                    store(target + row * width + vector * kLanes,
                          from_dots(dots[row][vector], grids[row].step, grids[row].zero, units, totals,
                                    intercepts));
                }
            }
        }
    }
}

void project(Input values, Indices indices, Subspaces subspaces, bool in_bytes, Output coordinates,
             int n_threads) {
    const Pairs pairs(indices, subspaces.size(), n_threads);
    const std::optional<Origin> origin = origin_if(in_bytes, subspaces.centers);
    const Descriptors rows(values, origin, n_threads);
    for_each_projection({rows, subspaces, n_threads}, pairs, n_threads, [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            const Pair& pair = batch.pairs[number];
            float* target = coordinates[pair.row * indices.width + pair.place];
            std::copy_n(batch.coordinates[number], subspaces.p(), target);
        }
    });
}

}  // namespace lasc
