// Scoring tiles of descriptors by their distance from every centre.
#pragma once

#include <optional>

#include "byte_tile.h"
#include "ranking.h"

namespace lasc {

// What one thread of a search works in.
struct SearchWorkspace {
    SearchWorkspace(Index dim, Index k, bool with_log_total)
        : tile(dim), byte_tile(dim), ranking(k, with_log_total) {}

    // A row that is not finite has no ranking, and gets the first k entries, so that they are distinct.
    Index winner(int row, Index place) const {
        return std::isfinite(tile.energies[row]) ? ranking.entry(row, place) : place;
    }

    RowTile tile;  // Its energies serve both.
    ByteTile byte_tile;
    Ranking ranking;
};

// With y and mu taken about the centres' mean, an entry scores `scale * (2 y.mu - |mu|^2)`. That is
// `-scale * |y - mu|^2` but for `scale * |y|^2`, which is the same for all entries.
class CenterSearch {
  public:
    // With an `origin` it takes bytes about that, and otherwise floats.
    CenterSearch(Input centers, float scale, const std::optional<Origin>& origin = {});

    const float* mean() const { return mean_.data(); }
    const AffineScores& scores() const { return *scores_; }

    // Ranks the centres for up to `kTileRows` descriptors.
    void rank(const Descriptors& descriptors, Index first, Index count, SearchWorkspace& workspace) const;

  private:
    std::vector<float> mean_;
    std::optional<AffineScores> scores_;
    std::optional<ByteScores> byte_scores_;
};

}  // namespace lasc
