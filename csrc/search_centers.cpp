// The k nearest centres, of whose scores none but the winners' reach memory, and the backward pass.
#include "search_centers.h"

#include "ops.h"
#include "threads.h"

namespace lasc {

constexpr Index kRowsInATask = 8 * kTileRows;

CenterSearch::CenterSearch(Input centers, float scale)
    : origin_(mean_of_rows(centers)), scores_(centers.n_rows, centers.width, -kInfinity) {
    for (Index entry = 0; entry < centers.n_rows; ++entry) {
        const auto offset = [&](Index axis) { return centers[entry][axis] - origin_[axis]; };
        double energy = 0;
        for (Index axis = 0; axis < centers.width; ++axis) {
            energy += static_cast<double>(offset(axis)) * offset(axis);
        }
        const auto slope = [&](Index axis) { return 2 * scale * offset(axis); };
        scores_.set(entry, static_cast<float>(-scale * energy), slope);
    }
}

void CenterSearch::rank(Input values, SearchWorkspace& workspace) const {
    workspace.tile.load_rows(values, origin());
    workspace.ranking.clear();
    for (Index block = 0; block < scores_.n_blocks(); ++block) {
        Scores scores;
        scores_.evaluate(block, workspace.tile, scores);
        workspace.ranking.offer(block, scores);
    }
}

void search_centers(Input values, Input centers, float scale, bool with_log_total, Output scores,
                    Matrix<Index> indices, float* log_totals, int n_threads) {
    const CenterSearch search(centers, scale);
    const Index k = indices.width;
    const auto make_workspace = [&] { return SearchWorkspace{RowTile(values.width), {k, with_log_total}}; };
    const Index n_tasks = round_up(values.n_rows, kRowsInATask) / kRowsInATask;
    parallel_for(n_tasks, n_threads, make_workspace, [&](SearchWorkspace& workspace, Index task) {
        const Index stop = std::min(values.n_rows, (task + 1) * kRowsInATask);
        for (Index first = task * kRowsInATask; first < stop; first += kTileRows) {
            search.rank(rows_from(values, first), workspace);
            for (int row = 0; row < std::min<Index>(kTileRows, stop - first); ++row) {
                const float energy = workspace.tile.energy(row);
                const float own_term = std::isfinite(energy) ? scale * energy : NAN;
                for (Index place = 0; place < k; ++place) {
                    scores[first + row][place] = workspace.ranking.score(row, place) - own_term;
                    indices[first + row][place] = workspace.winner(row, place);
                }
                log_totals[first + row] = with_log_total ? workspace.ranking.log_total(row) - own_term : 0;
            }
        }
    });
}

// The gradient of |y - mu|^2 is 2 (y - mu) for y, and the opposite for mu.
void search_centers_backward(Input grad_distances, Input values, Indices indices, Input centers,
                             Output grad_values, Output grad_centers, int n_threads) {
    const Index dim = values.width;
    const Index n_tasks = round_up(values.n_rows, kRowsInATask) / kRowsInATask;
    parallel_for(n_tasks, n_threads, [&](Index task) {
        const Index stop = std::min(values.n_rows, (task + 1) * kRowsInATask);
        for (Index row = task * kRowsInATask; row < stop; ++row) {
            for (Index first = 0; first < dim; first += kLanes) {
                const Floats value = load_first(values[row] + first, dim - first);
                Floats sum{};
                for (Index place = 0; place < indices.width; ++place) {
                    const Floats center = load_first(centers[indices[row][place]] + first, dim - first);
                    sum += grad_distances[row][place] * (value - center);
                }
                store_first(grad_values[row] + first, 2 * sum, dim - first);
            }
        }
    });
    const std::vector<Index> one_segment(values.n_rows);
    const Buffer<> masses(centers.n_rows, 1);
    pool_residuals(values, indices, centers, grad_distances, {one_segment.data(), 1},
                   {grad_centers, {}, masses}, n_threads);
    for (Index number = 0; number < centers.n_rows * dim; ++number) {
        grad_centers.data[number] *= -2;
    }
}

}  // namespace lasc
