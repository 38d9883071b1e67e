#include "dense_sift.h"

#include <cmath>

#include "threads.h"

namespace lasc {

constexpr float kClip = 0.2f;
constexpr Index kDescriptorsInATask = 512;

void DescriptorReader::seek(Index descriptor) {
    if (!map_ || descriptor < map_->first_descriptor ||
        descriptor >= map_->first_descriptor + map_->count()) {
        map_ = &maps_.map_of(descriptor);
        for (int down = 0; down < kCells; ++down) {
            for (int across = 0; across < kCells; ++across) {
                cell_weights_[down][across] = map_->scale->window[down] * map_->scale->window[across];
            }
        }
    }
    row_ = (descriptor - map_->first_descriptor) / map_->columns;
    column_ = (descriptor - map_->first_descriptor) % map_->columns;
}

// Scale to unit length, clip, and scale again: to unit length, or to unit sum and then take the root.
bool DescriptorReader::describe(float* descriptor) const {
    const float* corner = map_->cells[row_ * map_->hop] + column_ * map_->hop * kAngles;
    const Index step_down = map_->gap * map_->cells.width;
    const Index step_across = map_->gap * kAngles;
    Histogram cells[kCells][kCells];
    Histogram masses{};
    Histogram energies{};
#pragma GCC unroll 4
    for (int down = 0; down < kCells; ++down) {
        Histogram* row = cells[down];
#pragma GCC unroll 4
        for (int across = 0; across < kCells; ++across) {
            row[across] = cell_weights_[down][across] *
                          load<Histogram>(corner + down * step_down + across * step_across);
        }
        masses += (row[0] + row[1]) + (row[2] + row[3]);
        energies += (row[0] * row[0] + row[1] * row[1]) + (row[2] * row[2] + row[3] * row[3]);
    }
    if (sum_of_lanes(masses) < map_->scale->least_mass) return false;

    const auto ceiling = splat<Histogram>(kClip * std::sqrt(sum_of_lanes(energies)));
    Histogram lengths{};
#pragma GCC unroll 4
    for (auto& row : cells) {
        Histogram squares[kCells];
#pragma GCC unroll 4
        for (int across = 0; across < kCells; ++across) {
            const Histogram clipped = smaller(ceiling, row[across]);
            row[across] = root_ ? square_root(clipped) : clipped;
            squares[across] = root_ ? clipped : clipped * clipped;
        }
        lengths += (squares[0] + squares[1]) + (squares[2] + squares[3]);
    }
    const float per_length = 1 / std::sqrt(sum_of_lanes(lengths));
#pragma GCC unroll 16
    for (int cell = 0; cell < kCells * kCells; ++cell) {
        store(descriptor + cell * kAngles, cells[cell / kCells][cell % kCells] * per_length);
    }
    return true;
}

Index count_descriptors(const Images& images, const SiftSettings& settings) {
    const std::vector<CellMap> maps = lay_out_maps(images, settings);
    return maps.empty() ? 0 : maps.back().first_descriptor + maps.back().count();
}

void dense_sift(const Images& images, const SiftSettings& settings, const Index* chosen, Output values,
                Output xy, int n_threads) {
    const auto first_row_from = [&](Index descriptor) {
        return chosen ? std::lower_bound(chosen, chosen + values.n_rows, descriptor) - chosen : descriptor;
    };
    CellMaps maps(images, settings, n_threads);
    while (maps.advance()) {
        const Index begin = first_row_from(maps.begin());
        const Index end = first_row_from(maps.end());
        parallel_for(round_up(end - begin, kDescriptorsInATask) / kDescriptorsInATask, n_threads,
                     [&](Index task) {
                         DescriptorReader reader(maps, settings.root);
                         const Index stop = std::min(end, begin + (task + 1) * kDescriptorsInATask);
                         for (Index row = begin + task * kDescriptorsInATask; row < stop; ++row) {
                             reader.seek(chosen ? chosen[row] : row);
                             if (!reader.describe(values[row])) std::fill_n(values[row], kDescriptorSize, 0);
                             xy[row][0] = reader.x();
                             xy[row][1] = reader.y();
                         }
                     });
    }
}

}  // namespace lasc
