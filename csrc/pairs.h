// (Descriptor, entry) pairs, sorted by entry and then by segment, so that one thread owns each sum.
//
// Three descriptors with the entries [1, 0], [1, 2] and [0, 1], the first two in segment 0:
//
//     entry      0  0  1  1  1  2
//     segment    0  1  0  0  1  0
//     row        0  2  0  1  2  1
//     place      1  0  0  0  1  1
//
// A span is some of one entry's pairs, and is one task. It never ends inside a segment.
#pragma once

#include <vector>

#include "ops.h"
#include "threads.h"

namespace lasc {

struct Pair {
    std::int32_t row;
    std::int32_t place;  // Which of the row's k entries this is.
    std::int32_t segment;
    float weight;
};

struct Span {
    Index entry;
    const Pair* begin;
    const Pair* end;
};

class Pairs {
  public:
    // A stable counting sort. `pairs_of(item, visit)` must call `visit(entry, pair)` for each of an item's
    // pairs.
    template <class PairsOf>
    Pairs(Index n_entries, Index n_segments, Index n_items, int n_threads, PairsOf pairs_of)
        : n_segments_(n_segments), bounds_(n_entries * n_segments + 1) {
        // Each part of the items has its own counts, which then become its next free places.
        const Index n_keys = n_entries * n_segments;
        const Index n_parts = std::clamp<Index>(kMostCounts / (n_keys + 1), 1, std::max(1, n_threads));
        const Buffer<Index> counts(n_parts, round_up(n_keys, 8), 0);
        const auto for_each_pair = [&](auto use_count) {
            parallel_for(n_parts, n_threads, [&](Index part) {
                Index* own_counts = counts[part];
                const Index stop = n_items * (part + 1) / n_parts;
                for (Index item = n_items * part / n_parts; item < stop; ++item) {
                    pairs_of(item, [=](Index entry, Pair pair) {
                        use_count(own_counts[entry * n_segments + pair.segment], pair);
                    });
                }
            });
        };
        for_each_pair([](Index& count, Pair) { ++count; });
        for (Index key = 0; key < n_keys; ++key) {
            Index place = bounds_[key];
            for (Index part = 0; part < n_parts; ++part) {
                place += std::exchange(counts[part][key], place);
            }
            bounds_[key + 1] = place;
        }
        sorted_ = Buffer<Pair>(bounds_.back(), 1);
        for_each_pair([sorted = sorted_.data](Index& next_place, Pair pair) { sorted[next_place++] = pair; });
    }

    // The pairs that `indices`, (N, k), names. With no `weights` all are 1; with no segments there is one.
    Pairs(Indices indices, Index n_entries, int n_threads, Input weights = {},
          Segments segments = {nullptr, 1})
        : Pairs(n_entries, segments.count, indices.n_rows, n_threads, [=](std::int32_t row, auto visit) {
              const auto segment = static_cast<std::int32_t>(segments.of_row ? segments.of_row[row] : 0);
              for (std::int32_t place = 0; place < indices.width; ++place) {
                  visit(indices[row][place], {row, place, segment, weights.data ? weights[row][place] : 1});
              }
          }) {}

    Span all_of(Index entry) const {
        return {entry, sorted_.data + bounds_[entry * n_segments_],
                sorted_.data + bounds_[(entry + 1) * n_segments_]};
    }

    // Every pair in some span. The longest come first, so that no thread is left with one at the end.
    std::vector<Span> spans() const {
        constexpr Index kEnoughPairs = 1024;
        std::vector<Span> spans;
        Index begin = 0;
        for (Index run = 0; run + 1 < static_cast<Index>(bounds_.size()); ++run) {
            const Index end = bounds_[run + 1];
            const bool ends_the_entry = (run + 1) % n_segments_ == 0;
            if (end > begin && (ends_the_entry || end - begin >= kEnoughPairs)) {
                spans.push_back({run / n_segments_, sorted_.data + begin, sorted_.data + end});
                begin = end;
            }
        }
        std::sort(spans.begin(), spans.end(),
                  [](Span a, Span b) { return a.end - a.begin > b.end - b.begin; });
        return spans;
    }

  private:
    static constexpr Index kMostCounts = 1 << 17;

    Index n_segments_;
    std::vector<Index> bounds_;
    Buffer<Pair> sorted_{0, 1};
};

}  // namespace lasc
