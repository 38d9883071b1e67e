// Scoring descriptors against a whole dictionary.
//
// A tile of descriptors is transposed, so that a lane is a descriptor. One vector then holds the scores
// of several descriptors for one entry, and keeping each one's best needs no step across lanes:
//
//     descriptors            tile                 a block of entries     scores
//     a0 a1 a2               a0 b0 c0 d0          u0 u1 u2               u.a u.b u.c u.d
//     b0 b1 b2      ->       a1 b1 c1 d1          v0 v1 v2        ->     v.a v.b v.c v.d
//     c0 c1 c2               a2 b2 c2 d2
//     d0 d1 d2
#pragma once

#include "matrix.h"
#include "product.h"

namespace lasc {

// Together these fill the registers: 16 of them, or 32 with AVX-512.
constexpr int kTileVectors = 3;
constexpr int kBlockEntries = kLanes == 16 ? 8 : 4;
constexpr int kTileRows = kTileVectors * kLanes;

using Scores = Floats[kBlockEntries][kTileVectors];

// Up to `kTileRows` descriptors, less an origin, transposed.
class RowTile : public Buffer<> {
  public:
    explicit RowTile(Index depth) : Buffer(round_up(depth, kLanes), kTileRows) {}

    // Takes the first rows of `values`. Spare lanes repeat the last one.
    void load_rows(Input values, const float* origin) {
        const Index dim = values.width;
        for (int vector = 0; vector < kTileVectors; ++vector) {
            const float* rows[kLanes];
            for (int lane = 0; lane < kLanes; ++lane) {
                rows[lane] = values[std::min<Index>(vector * kLanes + lane, values.n_rows - 1)];
            }
            Floats totals{};
            for (Index first = 0; first < dim; first += kLanes) {
                Floats square[kLanes];
                const Floats shift = load_first(origin + first, dim - first);
#pragma GCC unroll 16
                for (int lane = 0; lane < kLanes; ++lane) {
                    square[lane] = load_first(rows[lane] + first, dim - first) - shift;
                }
                transpose(square);
                Floats some_energies{};
#pragma GCC unroll 16
                for (int lane = 0; lane < kLanes; ++lane) {
                    store((*this)[first + lane] + vector * kLanes, square[lane]);
                    some_energies += square[lane] * square[lane];
                }
                totals += some_energies;
            }
            store(energies + vector * kLanes, totals);
        }
    }

    // Each row's |y - origin|^2. It is not finite if the row is not.
    float energies[kTileRows] = {};
};

// The rows of `values` from `first` on.
inline Input rows_from(Input values, Index first) {
    return {values[first], values.n_rows - first, values.width};
}

// Affine functions of a descriptor, one for each entry, stored block by block in the order of their use.
class AffineScores {
  public:
    // The last block's spare entries score `padding`.
    AffineScores(Index n_entries, Index depth, float padding)
        : depth_(depth),
          blocks_(round_up(n_entries, kBlockEntries) / kBlockEntries, (1 + depth) * kBlockEntries) {
        for (Index spare = n_entries; spare < n_blocks() * kBlockEntries; ++spare) {
            set(spare, padding, [](Index) { return 0.0f; });
        }
    }

    Index n_blocks() const { return blocks_.n_rows; }

    template <class SlopeAt>
    void set(Index entry, float intercept, SlopeAt slope_at) {
        float* column = blocks_[entry / kBlockEntries] + entry % kBlockEntries;
        for (Index step = 0; step < depth_; ++step) {
            column[step * kBlockEntries] = slope_at(step);
        }
        column[depth_ * kBlockEntries] = intercept;
    }

    // The product needs every register, so it is kept apart from whatever its caller holds in them.
    [[gnu::noinline]] void evaluate(Index block, const RowTile& tile, Scores& scores) const {
        const float* intercepts = blocks_[block] + depth_ * kBlockEntries;
        Scores sums = {};
        multiply_add(sums, {blocks_[block], 1, kBlockEntries}, {tile.data, kTileRows}, depth_);
#pragma GCC unroll 8
        for (int entry = 0; entry < kBlockEntries; ++entry) {
#pragma GCC unroll 4
            for (int vector = 0; vector < kTileVectors; ++vector) {
                scores[entry][vector] = sums[entry][vector] + intercepts[entry];
            }
        }
    }

  private:
    Index depth_;
    Buffer<> blocks_;
};

}  // namespace lasc
