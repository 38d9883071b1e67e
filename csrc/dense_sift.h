// The second half of dense SIFT: from the maps of histograms to descriptors.
#pragma once

#include "sift_cells.h"

namespace lasc {

// Reads descriptors by their numbers, which is quickest when those rise.
class DescriptorReader {
  public:
    DescriptorReader(const CellMaps& maps, bool root) : maps_(maps), root_(root) {}

    void seek(Index descriptor);

    // Writes the descriptor and returns true, or returns false if the patch is blank.
    bool describe(float* descriptor) const;

    Index image() const { return map_->image; }
    float x() const { return position(column_, map_->width); }
    float y() const { return position(row_, map_->height); }

  private:
    float position(Index place, Index side) const {
        return (place * map_->stride + 1.5f * map_->scale->bin_size + 0.5f) / side;
    }

    const CellMaps& maps_;
    bool root_;
    const CellMap* map_ = nullptr;
    Index row_ = 0;
    Index column_ = 0;
    float cell_weights_[kCells][kCells] = {};
};

}  // namespace lasc
