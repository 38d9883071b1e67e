// Scoring tiles of descriptors by their distance from every centre.
#pragma once

#include "row_tile.h"

namespace lasc {

// With y and mu taken about `origin`, an entry scores `scale * (2 y.mu - |mu|^2)`. That is
// `-scale * |y - mu|^2` but for `scale * |y|^2`, which is the same for all entries.
class CenterSearch {
  public:
    CenterSearch(Input centers, float scale);

    const float* origin() const { return origin_.data(); }
    const AffineScores& scores() const { return scores_; }

    // Ranks the centres for the first `kTileRows` of `values`.
    void rank(Input values, SearchWorkspace& workspace) const;

  private:
    std::vector<float> origin_;
    AffineScores scores_;
};

}  // namespace lasc
