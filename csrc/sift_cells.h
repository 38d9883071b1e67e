// The first half of dense SIFT: from pixels to a map of orientation histograms for each scale.
//
// Every cell of every descriptor lies on a grid whose spacing is gcd(stride, bin size). With a stride of 4
// and a bin size of 6 the spacing is 2, descriptors lie a hop of 2 nodes apart, and their cells a gap of 3:
//
//     pixel          0   2   4   6   8  10  12  14  16  18  20  22
//     node           0   1   2   3   4   5   6   7   8   9  10  11
//     descriptor 0   x           x           x           x
//     descriptor 1           x           x           x           x
#pragma once

#include "ops.h"

namespace lasc {

constexpr int kAngles = 8;
constexpr int kCells = 4;
constexpr int kDescriptorSize = kCells * kCells * kAngles;

using Histogram = float __attribute__((vector_size(4 * kAngles)));

// One scale of one image.
struct CellMap {
    const SiftScale* scale;
    Index image;
    Index height;  // Of the image.
    Index width;
    Index stride;
    Index rows;  // Of descriptors.
    Index columns;
    Index first_descriptor;  // Counted over all images.
    Index spacing;
    Index hop;
    Index gap;
    Output cells;  // (rows of nodes, columns of nodes * kAngles)

    Index count() const { return rows * columns; }
};

// The maps that have descriptors, in the order of those, with no cells computed yet.
std::vector<CellMap> lay_out_maps(const Images& images, const SiftSettings& settings);

// Goes through the images a few at a time, so that their maps are still in the cache when they are read.
class CellMaps {
  public:
    CellMaps(const Images& images, const SiftSettings& settings, int n_threads);

    // Computes the next images' maps. Returns false if there are none left.
    bool advance();

    // The numbers of the descriptors that the current maps hold.
    Index begin() const { return maps_[first_map_].first_descriptor; }
    Index end() const { return maps_[end_map_ - 1].first_descriptor + maps_[end_map_ - 1].count(); }

    const CellMap& map_of(Index descriptor) const;

  private:
    void convert_to_gray(Index image, Output gray) const;

    const Images& images_;
    int n_threads_;
    std::vector<CellMap> maps_;
    Index first_map_ = 0;
    Index end_map_ = 0;
    Buffer<> memory_{0, 1};
};

}  // namespace lasc
