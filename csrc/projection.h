// Coordinates `z = U^T (y - mu)` of one subspace's pairs, a batch at a time, and the way back.
//
// Here a lane is a coordinate. A descriptor in floats is centred before the product, so nothing cancels.
// For one in bytes, `U^T mu` is taken with the rounded basis, so that an error grows with y - mu and not y.
#pragma once

#include "bytes.h"
#include "pairs.h"
#include "product.h"
#include "threads.h"

namespace lasc {

// One product in registers gives a panel of `kPanelWidth` columns for `kPanelRows` rows.
constexpr int kPanelRows = kLanes == 16 ? 8 : 6;
constexpr int kPanelVectors = 2;
constexpr int kPanelWidth = kPanelVectors * kLanes;
constexpr int kBatchPairs = 48;

using Panel = Floats[kPanelRows][kPanelVectors];

struct Batch {
    const Pair* pairs;
    int size;
    Input centered;      // y - mu, padded with zeros. Bytes are not centred, and leave it zero.
    Output coordinates;  // z, padded to whole panels.
};

// `numbers` is padded with zeros to whole vectors.
inline float squared_length(const float* numbers, Index count) {
    Floats squares{};
    for (Index first = 0; first < count; first += kLanes) {
        squares += load(numbers + first) * load(numbers + first);
    }
    return sum_of_lanes(squares);
}

// What to project on what. It refers to the descriptors, whose rows may change between its uses.
struct Projection {
    Projection(Input values, Subspaces subspaces) : values(values), subspaces(subspaces) {}
    Projection(const Descriptors& descriptors, Subspaces subspaces, int n_threads);

    Index n_panels() const { return round_up(subspaces.p(), kPanelWidth) / kPanelWidth; }

    Input values;
    Subspaces subspaces;
    const ByteRows* bytes = nullptr;
    std::optional<ByteColumns> byte_bases;
};

class Projector {
  public:
    explicit Projector(const Projection& projection);

    // Calls `visit(batch)` for each batch of the span. Unless `with_coordinates`, it only gathers and
    // centres.
    template <class Visit>
    void for_each_batch(Span span, Visit visit, bool with_coordinates = true) {
        if (with_coordinates && !projection_.bytes) select_basis(span.entry);
        for (; span.begin < span.end; span.begin += size_of_next_batch(span)) {
            projection_.bytes ? compute_byte_batch(span) : compute_batch(span, with_coordinates);
            visit(Batch{span.begin, size_of_next_batch(span), centered_, coordinates_});
        }
    }

  private:
    static int size_of_next_batch(Span span) { return std::min<Index>(kBatchPairs, span.end - span.begin); }
    void select_basis(Index subspace);
    void center_rows(Span span, int first);
    void compute_batch(Span span, bool with_coordinates);
    void compute_byte_batch(Span span);

    const Projection& projection_;
    Buffer<> centered_;
    Buffer<> coordinates_;
    Buffer<> panels_;  // The basis, a panel to a row, so that a product reads it straight through.
};

// Calls `visit(subspace, batch)` for all the pairs, on all threads.
template <class Visit>
void for_each_projection(const Projection& projection, const Pairs& pairs, int n_threads, Visit visit) {
    const std::vector<Span> spans = pairs.spans();
    const auto make_projector = [&] { return Projector(projection); };
    parallel_for(spans.size(), n_threads, make_projector, [&](Projector& projector, Index task) {
        projector.for_each_batch(spans[task], [&](const Batch& batch) { visit(spans[task].entry, batch); });
    });
}

// Adds the pairs' moments to `sums`.
void add_moments(const Projection& projection, const Pairs& pairs, Moments<float> sums, int n_threads);

// Adds the pairs' products to their image's, as `Products` has them. An image has `n_regions` segments.
void add_products(const Projection& projection, const Pairs& pairs, Index n_regions, Output sums,
                  int n_threads);

// Replaces a batch's coordinates by their gradient.
using GradientOfBatch = std::function<void(Index subspace, const Batch& batch)>;

// The gradients of the centres and the bases. It visits every batch, even if they are not wanted.
void dictionary_gradients(Input values, Subspaces subspaces, const Pairs& pairs, bool with_coordinates,
                          const GradientOfBatch& gradient_of, Gradients gradients, int n_threads);

// The gradient of the values, from that of the coordinates, (N * k, p).
void value_gradients(Input grad_coordinates, Indices indices, Subspaces subspaces, Output grad_values,
                     int n_threads);

}  // namespace lasc
