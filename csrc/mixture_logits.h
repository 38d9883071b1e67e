// A diagonal mixture's log-likelihoods for a tile of descriptors, up to a constant.
//
// They are one product with [u, u^2], where u is the descriptor about the mixture's mean, in some unit.
// A logit is a small difference of large terms. So in bytes each slope takes a second byte for what the first
// left over, and narrow components, which would magnify the descriptor's own rounding, stay in floats.
#pragma once

#include "byte_tile.h"

namespace lasc {

class MixtureLogits {
  public:
    MixtureLogits(Input means, Input log_variances, const float* log_priors, bool in_bytes);

    struct Workspace {
        RowTile tile;
        ByteTile byte_tile;
        Buffer<> powers;
    };

    Workspace make_workspace() const {
        return {RowTile(2 * dim_), ByteTile(2 * dim_), {kTileRows, 2 * dim_}};
    }

    Index n_blocks() const { return round_up(components_.size(), kBlockEntries) / kBlockEntries; }

    // The component whose logit comes at this place.
    std::int32_t component(Index place) const { return components_[place]; }

    // Scores the first `kTileRows` of `values`, and writes `n_blocks` of logits.
    void evaluate(Input values, Workspace& workspace, Scores* logits) const;

  private:
    void set_bytes(Input slopes, const std::vector<float>& intercepts);
    void evaluate_bytes(Input values, Workspace& workspace, Scores* logits) const;

    Index dim_;
    std::vector<float> mean_;
    std::vector<float> per_unit_;
    std::vector<std::int32_t> components_;
    Index n_in_bytes_ = 0;  // They come first, in whole blocks.
    std::optional<Origin> origin_;
    std::optional<ByteScores> coarse_;
    std::optional<ByteScores> fine_;
    std::optional<AffineScores> floats_;
};

}  // namespace lasc
