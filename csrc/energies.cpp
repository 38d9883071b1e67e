// Squared lengths in the chosen subspaces. The coordinates never leave the cache.
#include "projection.h"

namespace lasc {

// A residual is a small difference of two energies, for which bytes are too coarse.
void energies(Input values, Indices indices, Subspaces subspaces, bool residual, bool in_bytes, Output out,
              int n_threads) {
    const Pairs pairs(indices, subspaces.size(), n_threads);
    const std::optional<Origin> origin = origin_if(in_bytes && !residual, subspaces.centers);
    const Descriptors rows(values, origin, n_threads);
    for_each_projection({rows, subspaces, n_threads}, pairs, n_threads, [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            float energy = squared_length(batch.coordinates[number], subspaces.p());
            if (residual) energy = squared_length(batch.centered[number], subspaces.dim()) - energy;
            out[batch.pairs[number].row][batch.pairs[number].place] = energy < 0 ? 0 : energy;
        }
    });
}

}  // namespace lasc
