// Squared lengths in the chosen subspaces. The coordinates never leave the cache.
#include "projection.h"

namespace lasc {

void energies(Input values, Indices indices, Subspaces subspaces, bool residual, Output out, int n_threads) {
    const Pairs pairs(indices, subspaces.size(), n_threads);
    for_each_projection(values, subspaces, pairs, n_threads, [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            float energy = squared_length(batch.coordinates[number], subspaces.p());
            if (residual) energy = squared_length(batch.centered[number], subspaces.dim()) - energy;
            out[batch.pairs[number].row][batch.pairs[number].place] = energy < 0 ? 0 : energy;
        }
    });
}

}  // namespace lasc
