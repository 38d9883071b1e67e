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

// Descriptors with their winners. Each task has its own rows, and fills the first of them.
struct Block {
    Block(Index n_tasks, Index dim, Index k)
        : values(n_tasks * kRowsInATask, dim),
          segments(values.n_rows, 1),
          winners(values.n_rows, k),
          weights(values.n_rows, k),
          n_filled(n_tasks) {}

    // Finds the winners of `n_rows` from `first` on, and the softmax of their scores.
    void search_tile(const CenterSearch& search, Index first, Index n_rows, SearchWorkspace& workspace) {
        search.rank({values[first], n_rows, values.width}, workspace);
        workspace.ranking.take_softmax();
        for (int row = 0; row < n_rows; ++row) {
            for (Index place = 0; place < winners.width; ++place) {
                const float weight = workspace.ranking.score(row, place);
                weights[first + row][place] = weight < kLeastWeight ? 0 : weight;
                winners[first + row][place] = workspace.winner(row, place);
            }
        }
    }

    // The pairs of the first `n_tasks`.
    Pairs pairs(Index n_tasks, Index n_subspaces, Index n_segments, int n_threads) const {
        return Pairs(n_subspaces, n_segments, n_tasks, n_threads, [&](Index task, auto visit) {
            const Index first = task * kRowsInATask;
            for (std::int32_t row = first; row < first + n_filled[task]; ++row) {
                for (std::int32_t place = 0; place < winners.width; ++place) {
                    visit(winners[row][place], {row, place, segments.data[row], weights[row][place]});
                }
            }
        });
    }

    Buffer<> values;
    Buffer<std::int32_t> segments;
    Buffer<std::int32_t> winners;
    Buffer<> weights;
    std::vector<Index> n_filled;
};

// One blank descriptor for each segment that has any, with their number as a factor on its weights.
void add_blanks(const std::vector<std::atomic<Index>>& counts, const CenterSearch& search,
                Subspaces subspaces, SearchWorkspace workspace, Block& block, Moments<float> sums) {
    std::fill_n(block.values[0], block.values.width, 0);
    block.search_tile(search, 0, 1, workspace);
    const Index n_segments = counts.size();
    const Pairs pairs(subspaces.size(), n_segments, n_segments, 1, [&](std::int32_t segment, auto visit) {
        for (std::int32_t place = 0; place < block.winners.width && counts[segment] > 0; ++place) {
            visit(block.winners[0][place], {0, place, segment, counts[segment] * block.weights[0][place]});
        }
    });
    add_moments(block.values, subspaces, pairs, sums, 1);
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
                       Subspaces subspaces, float scale, Index k, const Regions& regions, Moments<float> sums,
                       int n_threads) {
    sums.clear();
    const Index dim = subspaces.dim();
    const bool with_position = dim > kDescriptorSize;
    const CenterSearch search(subspaces.centers, scale);
    const auto make_workspace = [&] { return SearchWorkspace{RowTile(dim), {k, false}}; };
    const Index n_regions = regions.count();
    const Index n_segments = images.shapes.size() * n_regions;
    std::vector<std::atomic<Index>> blank_counts(n_segments);
    Block block(std::min(kTasksInABlock, count_descriptors(images, settings) / kRowsInATask + 1), dim, k);
    CellMaps maps(images, settings, n_threads);

    const auto describe_and_search = [&](Index begin, Index end, Index task, SearchWorkspace& workspace) {
        DescriptorReader reader(maps, settings.root);
        Index first_of_tile = task * kRowsInATask;
        Index row = first_of_tile;
        for (Index descriptor = begin; descriptor < end; ++descriptor) {
            reader.seek(descriptor);
            const Index segment = reader.image() * n_regions + regions.at(reader.x(), reader.y());
            const bool is_blank = !reader.describe(block.values[row]);
            if (with_position) {
                if (is_blank) std::fill_n(block.values[row], kDescriptorSize, 0);
                append_position(reader, position, block.values[row]);
            } else if (is_blank) {
                blank_counts[segment].fetch_add(1, std::memory_order_relaxed);
                continue;
            }
            block.segments.data[row++] = static_cast<std::int32_t>(segment);
            if (row - first_of_tile == kTileRows) {
                block.search_tile(search, first_of_tile, kTileRows, workspace);
                first_of_tile = row;
            }
        }
        if (row > first_of_tile) block.search_tile(search, first_of_tile, row - first_of_tile, workspace);
        block.n_filled[task] = row - task * kRowsInATask;
    };

    while (maps.advance()) {
        for (Index begin = maps.begin(); begin < maps.end(); begin += kTasksInABlock * kRowsInATask) {
            const Index n_tasks =
                std::min(kTasksInABlock, round_up(maps.end() - begin, kRowsInATask) / kRowsInATask);
            parallel_for(n_tasks, n_threads, make_workspace, [&](SearchWorkspace& workspace, Index task) {
                const Index first = begin + task * kRowsInATask;
                describe_and_search(first, std::min(maps.end(), first + kRowsInATask), task, workspace);
            });
            add_moments(block.values, subspaces,
                        block.pairs(n_tasks, subspaces.size(), n_segments, n_threads), sums, n_threads);
        }
    }
    if (!with_position) add_blanks(blank_counts, search, subspaces, make_workspace(), block, sums);
}

}  // namespace lasc
