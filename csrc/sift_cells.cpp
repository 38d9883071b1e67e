// An image goes through row by row: smooth, take the gradient, vote, and pool.
//
// Pooling is by a triangle that reaches one bin size to each side. Its corners lie on nodes, so it is done
// exactly in two cheap steps: share each pixel's vote linearly between the nodes about it, and then filter
// the nodes by a triangle that reaches one gap. Beyond the image, the votes at its border repeat.
#include "sift_cells.h"

#include <numeric>

#include "threads.h"

namespace lasc {
namespace {

constexpr Index kPixelsAtOnce = 1 << 18;

// The angle of (across, down) in eighths of a turn, from 0 to 8.
LASC_INLINE Floats angle_of(Floats across, Floats down) {
    const Floats run = magnitude(across);
    const Floats rise = magnitude(down);
    const Floats ratio = smaller(run, rise) / larger(larger(run, rise), splat(1e-30f));
    // atan(x) / 45 degrees = x * polynomial(x^2) on [0, 1], to 1e-7: a least-squares fit.
    const Floats square = ratio * ratio;
    Floats angle = splat(-0.00518605845f);
    for (float coefficient : {0.0279424623f, -0.071380714f, 0.122946488f, -0.17718121f, 0.253992252f,
                              -0.424372094f, 1.27323883f}) {
        angle = angle * square + coefficient;
    }
    angle *= ratio;
    angle = rise > run ? 2 - angle : angle;
    angle = across < 0 ? 4 - angle : angle;
    return down < 0 ? 8 - angle : angle;
}

// A gradient's length, shared between the two angles nearest to its own.
LASC_INLINE Histogram vote(float angle, float length) {
    const Histogram angles = {0, 1, 2, 3, 4, 5, 6, 7};
    const Histogram from_opposite = magnitude(magnitude(angle - angles) - 4);
    return length * larger(from_opposite - 3, Histogram{});
}

// out = the sum of `taps[t] * source_of(t)`, over `count` floats. All have room for whole groups of vectors.
constexpr int kVectorsInAGroup = 4;
constexpr Index kGroup = kVectorsInAGroup * kLanes;

template <class SourceOf>
LASC_INLINE void weighted_sum(const std::vector<float>& taps, SourceOf source_of, Index count, float* out) {
    const Index n_taps = taps.size();
    for (Index first = 0; first < count; first += kGroup) {
        Floats sums[kVectorsInAGroup] = {};
        for (Index tap = 0; tap < n_taps; ++tap) {
            const float* source = source_of(tap) + first;
#pragma GCC unroll 4
            for (int vector = 0; vector < kVectorsInAGroup; ++vector) {
                sums[vector] += taps[tap] * load(source + vector * kLanes);
            }
        }
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectorsInAGroup; ++vector) {
            store(out + first + vector * kLanes, sums[vector]);
        }
    }
}

// The gradients of a smoothed image, for rows that are asked for in rising order.
class GradientRows {
  public:
    // `angles` and `lengths` may be read up to `margin` beyond either end.
    GradientRows(Input gray, Index width, const std::vector<float>& gaussian, Index margin)
        : gray_(gray),
          width_(width),
          gaussian_(gaussian),
          margin_(std::max<Index>(margin, gaussian.size() / 2 + 1)),
          lines_(kNumberOfLines, gray.width + 2 * margin_, 0),
          sources_(gaussian.size()) {}

    const float* angles() const { return line(kAngleLine); }
    const float* lengths() const { return line(kLengthLine); }

    // Central differences, and one-sided ones at the borders.
    void compute(Index y) {
        const Index y_above = std::max<Index>(y - 1, 0);
        const Index y_below = std::min(y + 1, gray_.n_rows - 1);
        for (next_to_smooth_ = std::max(next_to_smooth_, y_above); next_to_smooth_ <= y_below;
             ++next_to_smooth_) {
            smooth(next_to_smooth_);
        }
        const float* above = line(y_above % 3);
        const float* middle = line(y % 3);
        const float* below = line(y_below % 3);
        float* angles = line(kAngleLine);
        float* lengths = line(kLengthLine);
        const float per_row = 1.0f / (y_below - y_above);
        const Index width = width_;
        for (Index x = 0; x < width; x += kLanes) {
            const Floats across = 0.5f * (load(middle + x + 1) - load(middle + x - 1));
            const Floats down = per_row * (load(below + x) - load(above + x));
            store(angles + x, angle_of(across, down));
            store(lengths + x, square_root(across * across + down * down));
        }
        repeat_ends(angles);
        repeat_ends(lengths);
    }

  private:
    // The first three lines are the smoothed rows, each at its number modulo 3.
    enum { kSmoothedDownLine = 3, kAngleLine, kLengthLine, kNumberOfLines };

    float* line(Index number) const { return lines_[number] + margin_; }

    void repeat_ends(float* values) const {
        std::fill_n(values - margin_, margin_, values[0]);
        std::fill_n(values + width_, margin_, values[width_ - 1]);
    }

    void smooth(Index y) {
        const Index reach = gaussian_.size() / 2;
        for (Index tap = 0; tap <= 2 * reach; ++tap) {
            sources_[tap] = gray_[std::clamp<Index>(y + tap - reach, 0, gray_.n_rows - 1)];
        }
        float* down = line(kSmoothedDownLine);
        weighted_sum(gaussian_, [&](Index tap) { return sources_[tap]; }, width_, down);
        repeat_ends(down);
        float* smoothed = line(y % 3);
        weighted_sum(gaussian_, [&](Index tap) { return down + tap - reach; }, width_, smoothed);
        // A straight continuation makes the central difference at a border the one-sided one.
        smoothed[-1] = 2 * smoothed[0] - smoothed[1];
        smoothed[width_] = 2 * smoothed[width_ - 1] - smoothed[width_ - 2];
    }

    Input gray_;
    Index width_;
    const std::vector<float>& gaussian_;
    Index margin_;
    Buffer<> lines_;
    std::vector<const float*> sources_;
    Index next_to_smooth_ = 0;
};

// Shares a row of pixels' votes between the nodes about each, and those between a row of nodes above and one
// below. `Spacing` is the spacing, if that is known when compiling, and else 0.
template <int Spacing>
void share_votes(const float* angles, const float* lengths, Index any_spacing, Index n_nodes,
                 float share_below, float* __restrict above, float* __restrict below) {
    const Index spacing = Spacing ? Spacing : any_spacing;
    const float per_pixel = 1.0f / spacing;
    Histogram from_the_left{};
    for (Index node = 0; node < n_nodes; ++node) {
        Histogram own = from_the_left + vote(angles[node * spacing], lengths[node * spacing]);
        from_the_left = Histogram{};
        for (Index offset = 1; offset < spacing; ++offset) {
            const Histogram votes = vote(angles[node * spacing + offset], lengths[node * spacing + offset]);
            own += (1 - offset * per_pixel) * votes;
            from_the_left += offset * per_pixel * votes;
        }
        store(above + node * kAngles, load<Histogram>(above + node * kAngles) + (1 - share_below) * own);
        store(below + node * kAngles, load<Histogram>(below + node * kAngles) + share_below * own);
    }
}

Index nodes_across(const CellMap& map) {
    return (map.columns - 1) * map.hop + (kCells - 1) * map.gap + 1;
}

// Fills the rows of `map.cells` from `first_row` to `end_row`.
void fill_band(const CellMap& map, Input gray, Index first_row, Index end_row) {
    const Index gap = map.gap;
    const Index bin_size = map.scale->bin_size;
    std::vector<float> triangle(2 * gap - 1);
    for (Index tap = 0; tap < 2 * gap - 1; ++tap) {
        triangle[tap] = 1 - static_cast<float>(std::abs(tap + 1 - gap)) / gap;
    }
    // Rows of nodes start a gap to the left of the image, and only the latest 2 * gap of them are kept.
    const Index n_nodes = nodes_across(map) + 2 * gap - 1;
    const Buffer<> node_rows(2 * gap + 1, round_up(n_nodes * kAngles, kGroup) + kGroup, 0);
    const auto nodes = [&](Index row) { return node_rows[(row + 2 * gap) % (2 * gap)]; };
    float* pooled_down = node_rows[2 * gap];
    std::vector<const float*> sources(triangle.size());

    GradientRows gradients(gray, map.width, map.scale->gaussian, bin_size);
    const auto share = map.spacing == 4 ? share_votes<4> : map.spacing == 2 ? share_votes<2> : share_votes<0>;
    Index computed_y = -1;
    for (Index row = first_row - gap; row < end_row + gap - 1; ++row) {
        std::fill_n(nodes(row + 1), n_nodes * kAngles, 0);
        for (Index offset = 0; offset < map.spacing; ++offset) {
            const Index y = std::clamp<Index>(row * map.spacing + offset, 0, map.height - 1);
            if (y != computed_y) gradients.compute(y);
            computed_y = y;
            share(gradients.angles() - bin_size, gradients.lengths() - bin_size, map.spacing, n_nodes,
                  static_cast<float>(offset) / map.spacing, nodes(row), nodes(row + 1));
        }
        const Index finished_row = row + 1 - gap;
        if (finished_row < first_row) continue;
        for (Index tap = 0; tap < 2 * gap - 1; ++tap) {
            sources[tap] = nodes(finished_row + tap + 1 - gap);
        }
        weighted_sum(triangle, [&](Index tap) { return sources[tap]; }, n_nodes * kAngles, pooled_down);
        const auto neighbour = [&](Index tap) { return pooled_down + (tap + 1) * kAngles; };
        weighted_sum(triangle, neighbour, map.cells.width, map.cells[finished_row]);
    }
}

template <class Pixel>
void convert_pixels(const Pixel* pixels, ImageShape shape, float white, Output gray) {
    const Index plane = shape.height * shape.width;
    for (Index y = 0; y < shape.height; ++y) {
        const Pixel* __restrict row = pixels + y * shape.width;
        float* __restrict out = gray[y];
        for (Index x = 0; x < shape.width; ++x) {
            const float level = shape.channels == 1
                                    ? row[x]
                                    : 0.299f * row[x] + 0.587f * row[plane + x] + 0.114f * row[2 * plane + x];
            out[x] = level / white;
        }
        std::fill(out + shape.width, out + gray.width, 0);
    }
}

Index count_along(Index length, Index bin_size, Index stride) {
    return length > 3 * bin_size ? (length - 1 - 3 * bin_size) / stride + 1 : 0;
}

}  // namespace

std::vector<CellMap> lay_out_maps(const Images& images, const SiftSettings& settings) {
    std::vector<CellMap> maps;
    Index n_descriptors = 0;
    for (Index image = 0; image < static_cast<Index>(images.shapes.size()); ++image) {
        for (const SiftScale& scale : settings.scales) {
            CellMap map{};
            map.scale = &scale;
            map.image = image;
            map.height = images.shapes[image].height;
            map.width = images.shapes[image].width;
            map.stride = settings.stride;
            map.rows = count_along(map.height, scale.bin_size, map.stride);
            map.columns = count_along(map.width, scale.bin_size, map.stride);
            if (map.count() == 0) continue;
            map.first_descriptor = n_descriptors;
            map.spacing = std::gcd(map.stride, scale.bin_size);
            map.hop = map.stride / map.spacing;
            map.gap = scale.bin_size / map.spacing;
            map.cells.n_rows = (map.rows - 1) * map.hop + (kCells - 1) * map.gap + 1;
            map.cells.width = round_up(nodes_across(map) * kAngles, kGroup);
            n_descriptors += map.count();
            maps.push_back(map);
        }
    }
    return maps;
}

CellMaps::CellMaps(const Images& images, const SiftSettings& settings, int n_threads)
    : images_(images), n_threads_(n_threads), maps_(lay_out_maps(images, settings)) {}

bool CellMaps::advance() {
    first_map_ = end_map_;
    std::vector<Index> images;
    std::vector<Output> grays;
    std::vector<Index> gray_of_map;
    Index n_pixels = 0;
    Index n_floats = 0;
    for (; end_map_ < static_cast<Index>(maps_.size()); ++end_map_) {
        const CellMap& map = maps_[end_map_];
        if (images.empty() || images.back() != map.image) {
            n_pixels += map.height * map.width;
            if (!images.empty() && n_pixels > kPixelsAtOnce) break;
            images.push_back(map.image);
            grays.push_back({nullptr, map.height, round_up(map.width, kGroup)});
            n_floats += grays.back().n_rows * grays.back().width;
        }
        gray_of_map.push_back(grays.size() - 1);
        n_floats += map.cells.n_rows * map.cells.width;
    }
    if (images.empty()) return false;

    if (n_floats > memory_.n_rows) memory_ = Buffer<>(n_floats, 1);
    float* unused = memory_.data;
    const auto place = [&](Output& matrix) {
        matrix.data = std::exchange(unused, unused + matrix.n_rows * matrix.width);
    };
    std::for_each(grays.begin(), grays.end(), place);
    for (Index map = first_map_; map < end_map_; ++map) {
        place(maps_[map].cells);
    }

    parallel_for(images.size(), n_threads_, [&](Index task) { convert_to_gray(images[task], grays[task]); });
    // Bands repeat a little work at their edges, and change no bit of the result.
    const Index n_maps = end_map_ - first_map_;
    const Index n_bands = n_threads_ == 1 ? 1 : round_up(4 * n_threads_, n_maps) / n_maps;
    parallel_for(n_maps * n_bands, n_threads_, [&](Index task) {
        const CellMap& map = maps_[first_map_ + task / n_bands];
        const Index first_row = map.cells.n_rows * (task % n_bands) / n_bands;
        const Index end_row = map.cells.n_rows * (task % n_bands + 1) / n_bands;
        if (first_row < end_row) fill_band(map, grays[gray_of_map[task / n_bands]], first_row, end_row);
    });
    return true;
}

const CellMap& CellMaps::map_of(Index descriptor) const {
    const auto starts_later = [](Index number, const CellMap& map) { return number < map.first_descriptor; };
    return *(
        std::upper_bound(maps_.begin() + first_map_, maps_.begin() + end_map_, descriptor, starts_later) - 1);
}

void CellMaps::convert_to_gray(Index image, Output gray) const {
    images_.visit(image, [&](const auto* pixels, float white) {
        convert_pixels(pixels, images_.shapes[image], white, gray);
    });
}

}  // namespace lasc
