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

#include <cmath>
#include <vector>

#include "matrix.h"
#include "product.h"

namespace lasc {

// Together these fill the registers: 16 of them, or 32 with AVX-512.
constexpr int kTileVectors = 3;
constexpr int kBlockEntries = kLanes == 16 ? 8 : 4;
constexpr int kTileRows = kTileVectors * kLanes;

using Scores = Floats[kBlockEntries][kTileVectors];

// Expanding |y - mu|^2 cancels badly far from the origin, so the searches move the origin to this point.
inline std::vector<float> mean_of_rows(Input matrix) {
    std::vector<double> sums(matrix.width);
    for (Index row = 0; row < matrix.n_rows; ++row) {
        for (Index column = 0; column < matrix.width; ++column) {
            sums[column] += matrix[row][column];
        }
    }
    std::vector<float> mean(matrix.width);
    for (Index column = 0; column < matrix.width; ++column) {
        mean[column] = static_cast<float>(sums[column] / matrix.n_rows);
    }
    return mean;
}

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
            Floats energies{};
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
                energies += some_energies;
            }
            store(energies_ + vector * kLanes, energies);
        }
    }

    // |y - origin|^2 of a row. It is not finite if the row is not.
    float energy(int row) const { return energies_[row]; }

  private:
    float energies_[kTileRows] = {};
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

// The k best scores that each row of a tile has been offered, best first, and the log-sum-exp of all.
class Ranking {
  public:
    Ranking(Index k, bool with_log_total)
        : k_(k), with_log_total_(with_log_total), scores_(k, kTileVectors), entries_(k, kTileVectors) {}

    void clear() {
        scores_.fill(splat(-kInfinity));
        for (Index place = 0; place < k_; ++place) {
            std::fill_n(entries_[place], kTileVectors, static_cast<std::int32_t>(place) + Ints{});
        }
        std::fill_n(peaks_, kTileVectors, splat(std::numeric_limits<float>::lowest()));
        std::fill_n(totals_, kTileVectors, Floats{});
    }

    LASC_INLINE void offer(Index block, const Scores& offered) {
        for (int vector = 0; vector < kTileVectors; ++vector) {
            Floats scores[kBlockEntries];
            Floats highest = offered[0][vector];
#pragma GCC unroll 8
            for (int entry = 0; entry < kBlockEntries; ++entry) {
                scores[entry] = offered[entry][vector];
                highest = larger(highest, scores[entry]);
            }
            if (with_log_total_) add_to_total(vector, scores, highest);
            // With few places, inserting for nothing is cheaper than a branch that is hard to predict.
            if (k_ <= 4 || lane_bits(highest > scores_[k_ - 1][vector])) insert(vector, block, scores);
        }
    }

    // Replaces each row's k scores by their softmax.
    void take_softmax() {
        for (int vector = 0; vector < kTileVectors; ++vector) {
            const Floats best = scores_[0][vector];
            Floats total{};
            for (Index place = 0; place < k_; ++place) {
                scores_[place][vector] = exponential(scores_[place][vector] - best);
                total += scores_[place][vector];
            }
            for (Index place = 0; place < k_; ++place) {
                scores_[place][vector] /= total;
            }
        }
    }

    float score(int row, Index place) const { return scores_[place][row / kLanes][row % kLanes]; }
    Index entry(int row, Index place) const { return entries_[place][row / kLanes][row % kLanes]; }

    float log_total(int row) const {
        if (!with_log_total_) return 0;
        return peaks_[row / kLanes][row % kLanes] + std::log(totals_[row / kLanes][row % kLanes]);
    }

  private:
    // Each place keeps the better of what it holds and a candidate, and passes the worse one down.
    LASC_INLINE void insert(int vector, Index block, Floats (&scores)[kBlockEntries]) {
        Ints entries[kBlockEntries];
#pragma GCC unroll 8
        for (int entry = 0; entry < kBlockEntries; ++entry) {
            entries[entry] = static_cast<std::int32_t>(block * kBlockEntries) + Ints{} + entry;
        }
        for (Index place = 0; place < k_; ++place) {
            Floats held_score = scores_[place][vector];
            Ints held_entry = entries_[place][vector];
#pragma GCC unroll 8
            for (int entry = 0; entry < kBlockEntries; ++entry) {
                const Floats score = scores[entry];
                const Ints exchange = (score > held_score) & (entries[entry] ^ held_entry);
                scores[entry] = smaller(held_score, score);
                held_score = larger(score, held_score);
                entries[entry] ^= exchange;
                held_entry ^= exchange;
            }
            scores_[place][vector] = held_score;
            entries_[place][vector] = held_entry;
        }
    }

    LASC_INLINE void add_to_total(int vector, const Floats (&scores)[kBlockEntries], Floats highest) {
        const Floats peak = larger(highest, peaks_[vector]);
        Floats total = totals_[vector] * exponential(peaks_[vector] - peak);
        for (const Floats& score : scores) {
            total += exponential(score - peak);
        }
        peaks_[vector] = peak;
        totals_[vector] = total;
    }

    Index k_;
    bool with_log_total_;
    Buffer<Floats> scores_;
    Buffer<Ints> entries_;
    Floats peaks_[kTileVectors] = {};
    Floats totals_[kTileVectors] = {};
};

// What one thread of a search works in.
struct SearchWorkspace {
    RowTile tile;
    Ranking ranking;

    // A row that is not finite has no ranking, and gets the first k entries, so that they are distinct.
    Index winner(int row, Index place) const {
        return std::isfinite(tile.energy(row)) ? ranking.entry(row, place) : place;
    }
};

}  // namespace lasc
