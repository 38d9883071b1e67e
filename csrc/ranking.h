// Keeping the best of a tile's scores.
#pragma once

#include <cmath>

#include "row_tile.h"

namespace lasc {

constexpr std::int32_t kTag = 0xff;
constexpr Index kTaggedBlocks = (kTag + 1) / kBlockEntries;

// The k best scores that each row of a tile has been offered, best first, and the log-sum-exp of all.
class Ranking {
  public:
    Ranking(Index k, bool with_log_total)
        : k_(k),
          with_log_total_(with_log_total),
          scores_(k, kTileVectors),
          entries_(k, kTileVectors),
          tagged_(kTileVectors, k, splat(-kInfinity)) {}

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
#pragma GCC unroll 8
            for (int entry = 0; entry < kBlockEntries; ++entry) {
                scores[entry] = offered[entry][vector];
            }
            offer(block, vector, scores);
        }
    }

    LASC_INLINE void offer(Index block, int vector, Floats (&scores)[kBlockEntries]) {
        Floats highest = scores[0];
        Ints entries[kBlockEntries];
#pragma GCC unroll 8
        for (int entry = 0; entry < kBlockEntries; ++entry) {
            highest = larger(highest, scores[entry]);
            entries[entry] = static_cast<std::int32_t>(block * kBlockEntries) + Ints{} + entry;
        }
        if (with_log_total_) add_to_total(vector, scores, highest);
        // With few places, inserting for nothing is cheaper than a branch that is hard to predict.
        if (k_ <= 4 || lane_bits(highest > scores_[k_ - 1][vector])) insert(vector, scores, entries);
    }

    // A quicker `offer`, with no total, that costs a score its last 8 bits. The entry's number rides in
    // those, so one minimum and one maximum keep a place. Each run of `kTaggedBlocks` must end with `untag`.
    LASC_INLINE void offer_tagged(Index block, int vector, Floats (&scores)[kBlockEntries]) {
        const std::int32_t first = block * kBlockEntries & kTag;
#pragma GCC unroll 8
        for (int entry = 0; entry < kBlockEntries; ++entry) {
            // Minus infinity becomes NaN, which no place takes.
            scores[entry] = Floats((Ints(scores[entry]) & ~kTag) | (first + entry));
        }
        Floats* held = tagged_[vector];
        for (const Floats* last = held + k_ - 1; held < last; ++held) {
            Floats best = *held;
#pragma GCC unroll 8
            for (Floats& score : scores) {
                score = smaller(std::exchange(best, larger(score, best)), score);
            }
            *held = best;
        }
        Floats best = *held;
#pragma GCC unroll 8
        for (const Floats& score : scores) {
            best = larger(score, best);
        }
        *held = best;
    }

    void untag(Index first_block) {
        for (int vector = 0; vector < kTileVectors; ++vector) {
            for (Index place = 0; place < k_; ++place) {
                const Ints tagged = Ints(std::exchange(tagged_[vector][place], splat(-kInfinity)));
                Floats score[] = {Floats(tagged & ~kTag)};
                Ints entry[] = {static_cast<std::int32_t>(first_block * kBlockEntries) + (tagged & kTag)};
                insert(vector, score, entry);
            }
        }
    }

    bool has_log_total() const { return with_log_total_; }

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
    template <int Count>
    LASC_INLINE void insert(int vector, Floats (&scores)[Count], Ints (&entries)[Count]) {
        for (Index place = 0; place < k_; ++place) {
            Floats held_score = scores_[place][vector];
            Ints held_entry = entries_[place][vector];
#pragma GCC unroll 8
            for (int entry = 0; entry < Count; ++entry) {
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
    Buffer<Floats> tagged_;
    Floats peaks_[kTileVectors] = {};
    Floats totals_[kTileVectors] = {};
};

}  // namespace lasc
