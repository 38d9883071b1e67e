// The k nearest centres, of whose scores none but the winners' reach memory, and the backward pass.
#include "search_centers.h"

#include "ops.h"
#include "threads.h"

namespace lasc {

constexpr Index kRowsInATask = 8 * kTileRows;

CenterSearch::CenterSearch(Input centers, float scale, const std::optional<Origin>& origin)
    : mean_(mean_of_rows(centers)) {
    const Index dim = centers.width;
    const auto offset = [&](Index entry, Index axis) { return centers[entry][axis] - mean_[axis]; };
    if (!origin) {
        scores_.emplace(centers.n_rows, dim, -kInfinity);
        for (Index entry = 0; entry < centers.n_rows; ++entry) {
            double energy = 0;
            for (Index axis = 0; axis < dim; ++axis) {
                energy += static_cast<double>(offset(entry, axis)) * offset(entry, axis);
            }
            const auto slope = [&](Index axis) { return 2 * scale * offset(entry, axis); };
            scores_->set(entry, static_cast<float>(-scale * energy), slope);
        }
        return;
    }
    const Buffer<> offsets(dim, centers.n_rows);
    std::vector<float> shift(dim);
    for (Index axis = 0; axis < dim; ++axis) {
        shift[axis] = origin->point[axis] - mean_[axis];
        for (Index entry = 0; entry < centers.n_rows; ++entry) {
            offsets[axis][entry] = offset(entry, axis);
        }
    }
    byte_scores_.emplace(offsets, shift.data());
    // These are the rounded centres' energies, so that an error grows with y - mu, and not with y.
    std::vector<float> energies(centers.n_rows);
    for (Index axis = 0; axis < dim; ++axis) {
        for (Index entry = 0; entry < centers.n_rows; ++entry) {
            energies[entry] += offsets[axis][entry] * offsets[axis][entry];
        }
    }
    for (Index entry = 0; entry < centers.n_rows; ++entry) {
        byte_scores_->change(entry, 2 * scale, -scale * energies[entry]);
    }
}

void CenterSearch::rank(const Descriptors& descriptors, Index first, Index count,
                        SearchWorkspace& workspace) const {
    workspace.ranking.clear();
    if (!descriptors.bytes) {
        workspace.tile.load_rows({descriptors.floats[first], count, descriptors.floats.width}, mean());
        for (Index block = 0; block < scores_->n_blocks(); ++block) {
            Scores scores;
            scores_->evaluate(block, workspace.tile, scores);
            workspace.ranking.offer(block, scores);
        }
        return;
    }
    workspace.byte_tile.load_rows(*descriptors.bytes, first, count);
    for (Index row = 0; row < count; ++row) {
        workspace.tile.energies[row] = descriptors.bytes->grid(first + row).energy;
    }
    Ranking& ranking = workspace.ranking;
    const Index n_blocks = byte_scores_->n_blocks();
    for (Index start = 0; start < n_blocks; start += kTaggedBlocks) {
        for (Index block = start; block < std::min(n_blocks, start + kTaggedBlocks); ++block) {
            const auto offer = [&ranking, block](int vector, auto& scores) {
                ranking.offer(block, vector, scores);
            };
            const auto offer_tagged = [&ranking, block](int vector, auto& scores) {
                ranking.offer_tagged(block, vector, scores);
            };
            ranking.has_log_total() ? byte_scores_->evaluate(block, workspace.byte_tile, offer)
                                    : byte_scores_->evaluate(block, workspace.byte_tile, offer_tagged);
        }
        ranking.untag(start);
    }
}

void search_centers(Input values, Input centers, float scale, bool with_log_total, bool in_bytes,
                    Output scores, Matrix<Index> indices, float* log_totals, int n_threads) {
    const std::optional<Origin> origin = origin_if(in_bytes, centers);
    const CenterSearch search(centers, scale, origin);
    const Index k = indices.width;
    const auto make_workspace = [&] { return SearchWorkspace(values.width, k, with_log_total); };
    const Index n_tasks = round_up(values.n_rows, kRowsInATask) / kRowsInATask;
    parallel_for(n_tasks, n_threads, make_workspace, [&](SearchWorkspace& workspace, Index task) {
        const Index start = task * kRowsInATask;
        const Index stop = std::min(values.n_rows, start + kRowsInATask);
        const Descriptors rows({values[start], stop - start, values.width}, origin, 1);
        for (Index first = start; first < stop; first += kTileRows) {
            search.rank(rows, first - start, std::min<Index>(kTileRows, stop - first), workspace);
            for (int row = 0; row < std::min<Index>(kTileRows, stop - first); ++row) {
                const float energy = workspace.tile.energies[row];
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
