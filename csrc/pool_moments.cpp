// LASC's pooling: project, square and sum while a batch's coordinates are in the cache. And the way back.
#include "projection.h"

namespace lasc {
namespace {

// Adds the pairs of a batch from `begin` to `end`, which share a segment, to the row `target` of the sums.
void add_run(const Batch& batch, int begin, int end, Moments<float> sums, Index target) {
    const Index p = sums.first.width;
    for (Index panel = 0; panel < p; panel += kPanelWidth) {
        Floats first[kPanelVectors] = {};
        Floats second[kPanelVectors] = {};
        for (int number = begin; number < end; ++number) {
#pragma GCC unroll 2
            for (int vector = 0; vector < kPanelVectors; ++vector) {
                const Floats z = load(batch.coordinates[number] + panel + vector * kLanes);
                const Floats weighted = batch.pairs[number].weight * z;
                first[vector] += weighted;
                second[vector] += weighted * z;
            }
        }
#pragma GCC unroll 2
        for (int vector = 0; vector < kPanelVectors; ++vector) {
            const Index direction = panel + vector * kLanes;
            if (direction >= p) break;
            add_to_first(sums.first[target] + direction, first[vector], p - direction);
            add_to_first(sums.second[target] + direction, second[vector], p - direction);
        }
    }
    float mass = 0;
    for (int number = begin; number < end; ++number) {
        mass += batch.pairs[number].weight;
    }
    sums.mass[target][0] += mass;
}

}  // namespace

void add_moments(const Projection& projection, const Pairs& pairs, Moments<float> sums, int n_threads) {
    for_each_projection(projection, pairs, n_threads, [&](Index subspace, const Batch& batch) {
        int begin = 0;
        for (int end = 1; end <= batch.size; ++end) {
            const Index segment = batch.pairs[begin].segment;
            if (end < batch.size && batch.pairs[end].segment == segment) continue;
            add_run(batch, begin, end, sums, segment * projection.subspaces.size() + subspace);
            begin = end;
        }
    });
}

void pool_moments(Input values, Indices indices, Subspaces subspaces, Input weights, Segments segments,
                  bool in_bytes, Moments<float> sums, int n_threads) {
    sums.clear();
    const Pairs pairs(indices, subspaces.size(), n_threads, weights, segments);
    const std::optional<Origin> origin = origin_if(in_bytes, subspaces.centers);
    const Descriptors rows(values, origin, n_threads);
    add_moments({rows, subspaces, n_threads}, pairs, sums, n_threads);
}

// A pair adds `w (a.z + b.z^2 + c)` to the loss, where a, b and c are the gradients of its three sums.
void pool_moments_backward(Moments<const float> grad_sums, Input values, Indices indices, Subspaces subspaces,
                           Input weights, Segments segments, Gradients gradients, Output grad_weights,
                           int n_threads) {
    const Index p = subspaces.p();
    const Buffer<> grad_coordinates(gradients.values.n_rows * indices.width, p);
    const auto gradient_of = [&](Index subspace, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            const Pair& pair = batch.pairs[number];
            const Index source = pair.segment * subspaces.size() + subspace;
            float* coordinates = batch.coordinates[number];
            Floats grad_weight{};
            for (Index direction = 0; direction < p; direction += kLanes) {
                const Floats z = load(coordinates + direction);
                const Floats a = load_first(grad_sums.first[source] + direction, p - direction);
                const Floats b_z = load_first(grad_sums.second[source] + direction, p - direction) * z;
                grad_weight += z * (a + b_z);
                store(coordinates + direction, pair.weight * (a + 2 * b_z));
            }
            grad_weights[pair.row][pair.place] = sum_of_lanes(grad_weight) + grad_sums.mass[source][0];
            if (grad_coordinates.n_rows > 0) {
                std::copy_n(coordinates, p, grad_coordinates[pair.row * indices.width + pair.place]);
            }
        }
    };
    const Pairs pairs(indices, subspaces.size(), n_threads, weights, segments);
    dictionary_gradients(values, subspaces, pairs, true, gradient_of, gradients, n_threads);
    value_gradients(grad_coordinates, indices, subspaces, gradients.values, n_threads);
}

}  // namespace lasc
