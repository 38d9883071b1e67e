// The sums of w z z^T: a small matrix product for each run of a batch's pairs that share an image.
#include "projection.h"

namespace lasc {
namespace {

struct Workspace {
    Projector projector;
    Buffer<> weighted;  // w z, padded to whole panels.
};

// Adds the pairs of a batch from `begin` to `end` to `sums`, (d, d).
void add_run(const Batch& batch, int begin, int end, Output weighted, Output sums) {
    const Index d = sums.width;
    for (int number = begin; number < end; ++number) {
        for (Index axis = 0; axis < d; axis += kLanes) {
            store(weighted[number] + axis,
                  batch.pairs[number].weight * load(batch.coordinates[number] + axis));
        }
    }
    for (Index axis = 0; axis < d; axis += kPanelRows) {
        for (Index first = 0; first < d; first += kPanelWidth) {
            Panel products = {};
            multiply_add(products, {weighted[begin] + axis, 1, weighted.width},
                         {batch.coordinates[begin] + first, batch.coordinates.width}, end - begin);
#pragma GCC unroll 8
            for (int row = 0; row < kPanelRows; ++row) {
#pragma GCC unroll 2
                for (int vector = 0; vector < kPanelVectors; ++vector) {
                    const Index column = first + vector * kLanes;
                    if (axis + row >= d || column >= d) continue;
                    add_to_first(sums[axis + row] + column, products[row][vector], d - column);
                }
            }
        }
    }
}

}  // namespace

// A task is a whole subspace, as a span may end between two regions of one image.
void add_products(const Projection& projection, const Pairs& pairs, Index n_regions, Output sums,
                  int n_threads) {
    const Subspaces subspaces = projection.subspaces;
    const Index d = subspaces.p();
    const auto make_workspace = [&] {
        return Workspace{Projector(projection), {kBatchPairs, round_up(d + kPanelRows, kLanes), 0}};
    };
    parallel_for(subspaces.size(), n_threads, make_workspace, [&](Workspace& workspace, Index subspace) {
        workspace.projector.for_each_batch(pairs.all_of(subspace), [&](const Batch& batch) {
            for (int begin = 0, end = 0; begin < batch.size; begin = end) {
                const Index image = batch.pairs[begin].segment / n_regions;
                while (end < batch.size && batch.pairs[end].segment < (image + 1) * n_regions)
                    ++end;
                const Output its_sums{sums[(image * subspaces.size() + subspace) * d], d, d};
                add_run(batch, begin, end, workspace.weighted, its_sums);
            }
        });
    });
}

}  // namespace lasc
