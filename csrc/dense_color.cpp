// Dense colour; see `lasc_torch/backends/color_geometry.py`.
//
// A row of cells goes in two steps. Down each column of pixels, with a column in each lane, Welford's update
// gives a mean and a variance. A cell's variance is then the mean of its columns' variances plus the variance
// of their means. No step takes a difference of squares, so a flat cell's deviation is exactly zero.
#include <cmath>

#include "ops.h"
#include "threads.h"

namespace lasc {
namespace {

constexpr int kCells = 4;
constexpr int kOpponents = 3;
constexpr int kStatistics = 2 * kOpponents;
static_assert(kCells * kCells * kStatistics == kColorSize);
// 1 / sqrt(2), 1 / sqrt(6) and 0.5 / sqrt(3).
constexpr float kOpponentScales[kOpponents] = {0.707106781f, 0.408248290f, 0.288675135f};
constexpr Index kDescriptorsInATask = 1024;

// An image that has descriptors. The first cell, band and descriptor are counted over all images.
struct Grid {
    Index image;
    Index rows;  // Of cells. A band is one such row.
    Index columns;
    Index first_cell;
    Index first_band;
    Index first_descriptor;
};

// The grids, and then an empty one whose firsts are the totals.
std::vector<Grid> lay_out_grids(const Images& images, Index cell_size) {
    std::vector<Grid> grids;
    Grid next{};
    for (Index image = 0; image < static_cast<Index>(images.shapes.size()); ++image) {
        const Index rows = images.shapes[image].height / cell_size;
        const Index columns = images.shapes[image].width / cell_size;
        if (std::min(rows, columns) < kCells) continue;
        grids.push_back({image, rows, columns, next.first_cell, next.first_band, next.first_descriptor});
        next.first_cell += rows * columns;
        next.first_band += rows;
        next.first_descriptor += (rows - kCells + 1) * (columns - kCells + 1);
    }
    grids.push_back(next);
    return grids;
}

// The grid that holds a band or a descriptor, as `first` says.
const Grid& grid_of(const std::vector<Grid>& grids, Index Grid::* first, Index number) {
    const auto starts_later = [&](Index sought, const Grid& grid) { return sought < grid.*first; };
    return *(std::upper_bound(grids.begin(), grids.end(), number, starts_later) - 1);
}

// For each opponent channel, the mean and the variance of each column of a band's pixels.
struct Columns {
    explicit Columns(Index width)
        : means(kOpponents, round_up(width, kLanes)), variances(kOpponents, means.width) {}

    Buffer<> means;
    Buffer<> variances;
};

template <class Pixel>
void measure_columns(const Pixel* band, ImageShape shape, Index cell_size, Columns& columns) {
    const Index channel_step = shape.channels == 3 ? shape.height * shape.width : 0;
    for (Index first = 0; first < shape.width; first += kLanes) {
        Floats means[kOpponents] = {};
        Floats scatters[kOpponents] = {};
        for (Index row = 0; row < cell_size; ++row) {
            const Pixel* pixels = band + row * shape.width + first;
            const Floats red = load_first(pixels, shape.width - first);
            const Floats green = load_first(pixels + channel_step, shape.width - first);
            const Floats blue = load_first(pixels + 2 * channel_step, shape.width - first);
            const Floats opponents[kOpponents] = {red - green, red + green - 2 * blue, red + green + blue};
            const float share = 1.0f / (row + 1);
#pragma GCC unroll 3
            for (int channel = 0; channel < kOpponents; ++channel) {
                const Floats offset = opponents[channel] - means[channel];
                means[channel] += share * offset;
                scatters[channel] += (1 - share) * offset * offset;
            }
        }
#pragma GCC unroll 3
        for (int channel = 0; channel < kOpponents; ++channel) {
            store(columns.means[channel] + first, means[channel]);
            store(columns.variances[channel] + first, scatters[channel] * (1.0f / cell_size));
        }
    }
}

// Fills `cells`, (columns of cells, 6).
void merge_columns(const Columns& columns, Index cell_size, float white, Output cells) {
    const float share = 1.0f / cell_size;
    for (int channel = 0; channel < kOpponents; ++channel) {
        const float scale = kOpponentScales[channel] / white;
        for (Index cell = 0; cell < cells.n_rows; ++cell) {
            const float* means = columns.means[channel] + cell * cell_size;
            const float* variances = columns.variances[channel] + cell * cell_size;
            float total_offset = 0;
            for (Index column = 1; column < cell_size; ++column) {
                total_offset += means[column] - means[0];
            }
            const float mean = means[0] + share * total_offset;
            float total_variance = 0;
            for (Index column = 0; column < cell_size; ++column) {
                const float offset = means[column] - mean;
                total_variance += variances[column] + offset * offset;
            }
            cells[cell][channel] = scale * mean;
            cells[cell][kOpponents + channel] = scale * std::sqrt(share * total_variance);
        }
    }
}

// The statistics of all grids' cells, row by row, (cells, 6).
Buffer<> measure_cells(const Images& images, const std::vector<Grid>& grids, Index cell_size, int n_threads) {
    Buffer<> cells(grids.back().first_cell, kStatistics);
    Index most_columns = 0;
    for (const Grid& grid : grids) {
        most_columns = std::max(most_columns, grid.columns);
    }
    // The remainder of a row is less than one more cell.
    const auto make_columns = [&] { return Columns((most_columns + 1) * cell_size); };
    parallel_for(grids.back().first_band, n_threads, make_columns, [&](Columns& columns, Index band) {
        const Grid& grid = grid_of(grids, &Grid::first_band, band);
        const ImageShape shape = images.shapes[grid.image];
        const Index row = band - grid.first_band;
        const Output its_cells{cells[grid.first_cell + row * grid.columns], grid.columns, kStatistics};
        images.visit(grid.image, [&](const auto* pixels, float white) {
            measure_columns(pixels + row * cell_size * shape.width, shape, cell_size, columns);
            merge_columns(columns, cell_size, white, its_cells);
        });
    });
    return cells;
}

}  // namespace

Index count_color_descriptors(const Images& images, Index cell_size) {
    return lay_out_grids(images, cell_size).back().first_descriptor;
}

void dense_color(const Images& images, Index cell_size, const Index* chosen, Output values, Output xy,
                 int n_threads) {
    const std::vector<Grid> grids = lay_out_grids(images, cell_size);
    const Buffer<> cells = measure_cells(images, grids, cell_size, n_threads);
    const Index n_tasks = round_up(values.n_rows, kDescriptorsInATask) / kDescriptorsInATask;
    parallel_for(n_tasks, n_threads, [&](Index task) {
        const Index stop = std::min(values.n_rows, (task + 1) * kDescriptorsInATask);
        for (Index row = task * kDescriptorsInATask; row < stop; ++row) {
            const Index descriptor = chosen ? chosen[row] : row;
            const Grid& grid = grid_of(grids, &Grid::first_descriptor, descriptor);
            const Index top = (descriptor - grid.first_descriptor) / (grid.columns - kCells + 1);
            const Index left = (descriptor - grid.first_descriptor) % (grid.columns - kCells + 1);
            for (int down = 0; down < kCells; ++down) {
                constexpr int kStrip = kCells * kStatistics;
                const float* strip = cells[grid.first_cell + (top + down) * grid.columns + left];
                std::memcpy(values[row] + down * kStrip, strip, kStrip * sizeof(float));
            }
            const ImageShape& shape = images.shapes[grid.image];
            xy[row][0] = static_cast<float>((left + kCells / 2) * cell_size) / shape.width;
            xy[row][1] = static_cast<float>((top + kCells / 2) * cell_size) / shape.height;
        }
    });
}

}  // namespace lasc
