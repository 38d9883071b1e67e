// From pixels to LASC's sums, a block of descriptors at a time.
//
// A tile is searched as soon as it is described, and a block is pooled while it is still in the cache.
// Blank descriptors are all the same, so they are only counted, and pooled once for each segment.
// With their positions appended they differ, and are treated like any other.
#include "dense_sift.h"
#include "projection.h"
#include "search_centers.h"

namespace lasc {
namespace {

constexpr Index kRowsInATask = 20 * kTileRows;
constexpr Index kTasksInABlock = (1 << 15) / kRowsInATask;
// Smaller weights are rounding noise to any sum, and as denormal numbers they would be slow.
constexpr float kLeastWeight = 1e-20f;

Index band_at(float position, const std::vector<Index>& cuts) {
    Index band = 0;
    for (Index n_cells : cuts) {
        band += std::min(static_cast<Index>(position * n_cells), n_cells - 1);
    }
    return band;
}

Index count_bands(const std::vector<Index>& cuts) {
    return band_at(1, cuts) + 1;
}

// Brings the k best of `count` entries to the front, and replaces their scores by their softmax, less
// `discount` but not below zero.
void keep_best(float* scores, std::int32_t* entries, Index count, Index k, float discount) {
    float total = 0;
    float highest = 0;
    for (Index place = 0; place < k; ++place) {
        Index best = place;
        float score = scores[place];
        for (Index other = place + 1; other < count; ++other) {
            best = scores[other] > score ? other : best;
            score = std::max(score, scores[other]);
        }
        if (place == 0) highest = score;
        std::swap(entries[place], entries[best]);
        scores[best] = scores[place];
        total += scores[place] = std::exp(std::max(score - highest, -60.0f));
    }
    for (Index place = 0; place < k; ++place) {
        scores[place] = std::max(scores[place] / total - discount, 0.0f);
    }
}

struct Workspace {
    SearchWorkspace of_the_search;
    Buffer<> tile;
};

// Descriptors with their candidates, of which the first k are the winners in the end. Each task has its
// own rows, and fills the first of them.
struct Block {
    Block(Index n_tasks, Index dim, Index n_candidates, const std::optional<Origin>& origin)
        : segments(n_tasks * kRowsInATask, 1),
          floats(origin ? 0 : segments.n_rows, dim),
          descriptors(floats, {}, 1),
          winners(segments.n_rows, n_candidates),
          weights(segments.n_rows, n_candidates),
          n_filled(n_tasks) {
        if (origin) descriptors.bytes.emplace(segments.n_rows, *origin);
    }

    // Where to write the descriptors of the tile that starts at `first`. Those to be rounded stay in the
    // cache.
    Output tile_at(Index first, const Workspace& workspace) const {
        return descriptors.bytes ? Output(workspace.tile) : Output{floats[first], kTileRows, floats.width};
    }

    // Finds the nearest centres of `n_rows` from `first` on. Their weights are the softmax of their scores
    // or, if they are yet to be rescored, their squared distances.
    void search_tile(const CenterSearch& search, Index first, Index n_rows, bool is_final,
                     Workspace& its_own) {
        SearchWorkspace& workspace = its_own.of_the_search;
        if (descriptors.bytes) descriptors.bytes->set(first, {its_own.tile.data, n_rows, floats.width});
        search.rank(descriptors, first, n_rows, workspace);
        if (is_final) workspace.ranking.take_softmax();
        for (int row = 0; row < n_rows; ++row) {
            for (Index place = 0; place < winners.width; ++place) {
                const float score = workspace.ranking.score(row, place);
                const float weight = score < kLeastWeight ? 0 : score;
                weights[first + row][place] = is_final ? weight : workspace.tile.energies[row] - score;
                winners[first + row][place] = workspace.winner(row, place);
            }
        }
    }

    // Scores the candidates of some tasks' rows by the likelihood, and keeps k of them by that.
    void rescore(const Likelihood& likelihood, const Projection& projection, Index first_task, Index n_tasks,
                 Index k) {
        const Subspaces subspaces = likelihood.subspaces;
        const Pairs candidates(subspaces.size(), 1, n_tasks, 1, [&](Index item, auto visit) {
            for_each_pair(first_task + item, winners.width, [&](Index entry, Pair pair) {
                pair.segment = 0;
                visit(entry, pair);
            });
        });
        Projector projector(projection);
        for (Index subspace = 0; subspace < subspaces.size(); ++subspace) {
            const Span span = candidates.all_of(subspace);
            if (span.begin == span.end) continue;
            projector.for_each_batch(span, [&](const Batch& batch) {
                for (int number = 0; number < batch.size; ++number) {
                    const Pair& pair = batch.pairs[number];
                    weights[pair.row][pair.place] = likelihood.bias[subspace] -
                                                    likelihood.precisions[subspace] * pair.weight +
                                                    squared_length(batch.coordinates[number], subspaces.p());
                }
            });
        }
        for (Index task = first_task; task < first_task + n_tasks; ++task) {
            for (Index row = task * kRowsInATask; row < task * kRowsInATask + n_filled[task]; ++row) {
                keep_best(weights[row], winners[row], winners.width, k, likelihood.discount);
            }
        }
    }

    // The winning pairs of the first `n_tasks`, but for those that weigh nothing.
    Pairs pairs(Index n_tasks, Index k, Index n_subspaces, Index n_segments, int n_threads) const {
        return Pairs(n_subspaces, n_segments, n_tasks, n_threads, [&](Index task, auto visit) {
            for_each_pair(task, k, [&](Index entry, Pair pair) {
                if (pair.weight != 0) visit(entry, pair);
            });
        });
    }

    template <class Visit>
    void for_each_pair(Index task, Index n_places, Visit visit) const {
        const Index first = task * kRowsInATask;
        for (std::int32_t row = first; row < first + n_filled[task]; ++row) {
            for (std::int32_t place = 0; place < n_places; ++place) {
                visit(winners[row][place], {row, place, segments.data[row], weights[row][place]});
            }
        }
    }

    Buffer<std::int32_t> segments;
    Buffer<> floats;
    Descriptors descriptors;
    Buffer<std::int32_t> winners;
    Buffer<> weights;
    std::vector<Index> n_filled;
};

// The block's first row, once for each segment that has blanks, with their number as a factor on its weights.
Pairs pairs_of_blanks(const std::vector<std::atomic<Index>>& counts, const Block& block, Index k,
                      Index n_subspaces) {
    const Index n_segments = counts.size();
    return Pairs(n_subspaces, n_segments, n_segments, 1, [&](std::int32_t segment, auto visit) {
        for (std::int32_t place = 0; place < k && counts[segment] > 0; ++place) {
            visit(block.winners[0][place], {0, place, segment, counts[segment] * block.weights[0][place]});
        }
    });
}

void append_position(const DescriptorReader& reader, float position, float* descriptor) {
    descriptor[kDescriptorSize] = position * (reader.x() - 0.5f);
    descriptor[kDescriptorSize + 1] = position * (reader.y() - 0.5f);
}

}  // namespace

Index Regions::count() const {
    return count_bands(cuts_down) * count_bands(cuts_across);
}

Index Regions::at(float x, float y) const {
    return band_at(y, cuts_down) * count_bands(cuts_across) + band_at(x, cuts_across);
}

void pool_sift_moments(const Images& images, const SiftSettings& settings, float position,
                       Subspaces subspaces, float scale, Index k, const std::optional<Likelihood>& likelihood,
                       const Regions& regions, bool in_bytes, Moments<float> sums,
                       const std::optional<Products>& products, int n_threads) {
    sums.clear();
    if (products) products->sums.fill(0);
    const Index n_candidates = likelihood ? likelihood->shortlist : k;
    const Index dim = subspaces.dim();
    const bool with_position = dim > kDescriptorSize;
    const std::optional<Origin> origin = origin_if(in_bytes, subspaces.centers);
    const CenterSearch search(subspaces.centers, likelihood ? 1 : scale, origin);
    const auto make_workspace = [&] { return Workspace{{dim, n_candidates, false}, {kTileRows, dim}}; };
    const Index n_regions = regions.count();
    const Index n_segments = images.shapes.size() * n_regions;
    std::vector<std::atomic<Index>> blank_counts(n_segments);
    Block block(std::min(kTasksInABlock, count_descriptors(images, settings) / kRowsInATask + 1), dim,
                n_candidates, origin);
    const Projection to_pool(block.descriptors, subspaces, n_threads);
    std::optional<Projection> to_rescore;
    std::optional<Projection> to_pair;
    if (likelihood) to_rescore.emplace(block.descriptors, likelihood->subspaces, n_threads);
    if (products) to_pair.emplace(block.descriptors, products->subspaces, n_threads);
    CellMaps maps(images, settings, n_threads);

    const auto describe_and_search = [&](Index begin, Index end, Index task, Workspace& workspace) {
        DescriptorReader reader(maps, settings.root);
        Index first_of_tile = task * kRowsInATask;
        Index row = first_of_tile;
        for (Index descriptor = begin; descriptor < end; ++descriptor) {
            reader.seek(descriptor);
            const Index segment = reader.image() * n_regions + regions.at(reader.x(), reader.y());
            float* values = block.tile_at(first_of_tile, workspace)[row - first_of_tile];
            const bool is_blank = !reader.describe(values);
            if (with_position) {
                if (is_blank) std::fill_n(values, kDescriptorSize, 0);
                append_position(reader, position, values);
            } else if (is_blank) {
                blank_counts[segment].fetch_add(1, std::memory_order_relaxed);
                continue;
            }
            block.segments.data[row++] = static_cast<std::int32_t>(segment);
            if (row - first_of_tile == kTileRows) {
                block.search_tile(search, first_of_tile, kTileRows, !likelihood, workspace);
                first_of_tile = row;
            }
        }
        if (row > first_of_tile)
            block.search_tile(search, first_of_tile, row - first_of_tile, !likelihood, workspace);
        block.n_filled[task] = row - task * kRowsInATask;
    };

    const auto pool = [&](const Pairs& pairs) {
        add_moments(to_pool, pairs, sums, n_threads);
        if (products) add_products(*to_pair, pairs, n_regions, products->sums, n_threads);
    };

    while (maps.advance()) {
        for (Index begin = maps.begin(); begin < maps.end(); begin += kTasksInABlock * kRowsInATask) {
            const Index n_tasks =
                std::min(kTasksInABlock, round_up(maps.end() - begin, kRowsInATask) / kRowsInATask);
            parallel_for(n_tasks, n_threads, make_workspace, [&](Workspace& workspace, Index task) {
                const Index first = begin + task * kRowsInATask;
                describe_and_search(first, std::min(maps.end(), first + kRowsInATask), task, workspace);
            });
            // Threads share out rows and not subspaces, or they would write scores into the same cache lines.
            const Index n_parts = likelihood ? std::min<Index>(n_tasks, std::max(1, n_threads)) : 0;
            parallel_for(n_parts, n_threads, [&](Index part) {
                const Index first_task = n_tasks * part / n_parts;
                block.rescore(*likelihood, *to_rescore, first_task,
                              n_tasks * (part + 1) / n_parts - first_task, k);
            });
            pool(block.pairs(n_tasks, k, subspaces.size(), n_segments, n_threads));
        }
    }
    if (with_position) return;

    Workspace workspace = make_workspace();
    std::fill_n(block.tile_at(0, workspace).data, dim, 0);
    block.segments.data[0] = 0;
    block.n_filled[0] = 1;
    block.search_tile(search, 0, 1, !likelihood, workspace);
    if (likelihood) block.rescore(*likelihood, *to_rescore, 0, 1, k);
    pool(pairs_of_blanks(blank_counts, block, k, subspaces.size()));
}

}  // namespace lasc
