// Scoring descriptors against a whole dictionary in 8 bits. It is `row_tile.h` with a quad for each float.
#pragma once

#include "bytes.h"
#include "row_tile.h"

namespace lasc {

// Up to `kTileRows` rounded descriptors, transposed.
class ByteTile : public Buffer<Quad> {
  public:
    explicit ByteTile(Index dim) : Buffer(round_up(quads_in(dim), kLanes), kTileRows), depth(quads_in(dim)) {}

    // Takes `count` rows from `first` on. Spare lanes repeat the last one.
    void load_rows(const ByteRows& rows, Index first, Index count) {
        for (int start = 0; start < kTileRows; start += kLanes) {
            const Quad* sources[kLanes];
            for (int lane = 0; lane < kLanes; ++lane) {
                const Index row = first + std::min<Index>(start + lane, count - 1);
                sources[lane] = rows.quads(row);
                steps[start + lane] = rows.grid(row).step;
                zeros[start + lane] = rows.grid(row).zero;
            }
            for (Index step = 0; step < depth; step += kLanes) {
                Floats square[kLanes];
#pragma GCC unroll 16
                for (int lane = 0; lane < kLanes; ++lane) {
                    square[lane] = Floats(load(sources[lane] + step));
                }
                transpose(square);
#pragma GCC unroll 16
                for (int lane = 0; lane < kLanes; ++lane) {
                    std::memcpy((*this)[step + lane] + start, &square[lane], sizeof(Floats));
                }
            }
        }
    }

    Index depth;
    float steps[kTileRows] = {};
    float zeros[kTileRows] = {};
};

// `AffineScores` in 8 bits. The last block's spare entries score minus infinity.
class ByteScores {
  public:
    // Rounds `slopes`, (D, entries), in place. An entry's intercept starts as its slopes times `shift`.
    ByteScores(Output slopes, const float* shift)
        : n_entries_(slopes.width), columns_(round_up(n_entries_, kWidth) / kWidth, slopes.n_rows) {
        columns_.set(0, slopes, shift, slopes);
        for (Index spare = n_entries_; spare < n_blocks() * kBlockEntries; ++spare) {
            change(spare, 1, -kInfinity);
        }
    }

    Index n_blocks() const { return round_up(n_entries_, kBlockEntries) / kBlockEntries; }

    // The entry's score becomes `factor * score + addition`.
    void change(Index entry, float factor, float addition) {
        ByteColumns::Terms& terms = columns_.terms(entry / kWidth);
        terms.units[entry % kWidth] *= factor;
        terms.intercepts[entry % kWidth] = factor * terms.intercepts[entry % kWidth] + addition;
    }

    // Calls `visit(vector, scores)` with the block's scores for each of the tile's vectors.
    template <class Visit>
    [[gnu::noinline]] void evaluate(Index block, const ByteTile& tile, Visit visit) const {
        const Index panel = block * kBlockEntries / kWidth;
        const Index first = block * kBlockEntries % kWidth;
        const Quad* slopes = columns_.quads(panel) + first;
        Ints dots[kBlockEntries][kTileVectors];
        const auto slopes_at = [=](int entry, Index step) { return slopes[step * kWidth + entry]; };
        multiply<false>(dots, slopes_at, tile.data, kTileRows, tile.depth);
        const ByteColumns::Terms& terms = columns_.terms(panel);
#pragma GCC unroll 4
        for (int vector = 0; vector < kTileVectors; ++vector) {
            const Floats steps = load(tile.steps + vector * kLanes);
            const Floats zeros = load(tile.zeros + vector * kLanes);
            Floats scores[kBlockEntries];
#pragma GCC unroll 8
            for (int entry = 0; entry < kBlockEntries; ++entry) {
                const Index column = first + entry;
                scores[entry] = from_dots(dots[entry][vector], steps, zeros, terms.units[column],
                                          terms.totals[column], terms.intercepts[column]);
            }
            visit(vector, scores);
        }
    }

  private:
    static constexpr Index kWidth = ByteColumns::kWidth;

    Index n_entries_;
    ByteColumns columns_;
};

}  // namespace lasc
