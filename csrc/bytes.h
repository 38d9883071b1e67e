// Descriptors and dictionaries in 8 bits.
//
// Each descriptor has its own grid, and each column of a dictionary its own unit:
//
//     y - origin ~ step * (level - zero)      a level from 0 to 255
//     w          ~ unit * slope               a slope from -127 to 127
//
// So nothing is calibrated or clipped, and no descriptor's rounding depends on another's.
// A quad takes one number from each quarter of a row, which needs no step across lanes.
#pragma once

#include <optional>
#include <vector>

#include "byte_product.h"
#include "matrix.h"

namespace lasc {

constexpr Index quads_in(Index dim) {
    return round_up(dim, 4) / 4;
}

struct Origin {
    // That of descriptors that lie about these centres.
    explicit Origin(Input centers);

    // The centre nearest to zero. If blank descriptors have a centre of their own, they thus stay exact.
    std::vector<float> point;
    std::vector<float> mean;
};

// No origin stands for floats. With more dimensions than these, a sum of bytes' products could overflow.
inline std::optional<Origin> origin_if(bool in_bytes, Input centers) {
    return in_bytes && centers.width <= 1 << 16 ? std::optional(Origin(centers)) : std::nullopt;
}

struct Grid {
    float step;  // NaN if the row is not finite.
    float zero;
    float energy;  // |y - mean|^2, before rounding.
};

class ByteRows {
  public:
    ByteRows(Index n_rows, const Origin& origin);

    // Rounds `values` into the rows from `first` on.
    void set(Index first, Input values);

    const Origin& origin() const { return origin_; }
    Index depth() const { return quads_in(origin_.point.size()); }
    // They may be read in whole vectors.
    const Quad* quads(Index row) const { return quads_[row]; }
    const Grid& grid(Index row) const { return grids_.data[row]; }

    void prefetch(Index row) const {
        lasc::prefetch(quads_[row], quads_.width);
        lasc::prefetch(grids_[row], 1);
    }

  private:
    const Origin& origin_;
    Buffer<Quad> quads_;
    Buffer<Grid> grids_;
};

// Descriptors as the products read them: as bytes if there is an origin, and else as they are.
struct Descriptors {
    Descriptors(Input values, const std::optional<Origin>& origin, int n_threads);

    Input floats;
    std::optional<ByteRows> bytes;
};

// Affine functions of a descriptor, in panels of `kWidth`, each stored in the order of its use.
class ByteColumns {
  public:
    static constexpr Index kWidth = 2 * kLanes;

    struct Terms {
        float units[kWidth];
        float totals[kWidth];  // Of each column's slopes.
        float intercepts[kWidth];
    };

    ByteColumns(Index n_panels, Index dim) : quads_(n_panels, quads_in(dim) * kWidth), terms_(n_panels, 1) {}

    // Rounds the columns of `matrix`, (D, n), into the panels from `first_panel` on. Each rounded column w
    // gets the intercept `w.shift`. If `rounded` has rows, it gets the columns' new values. Any `next` matrix
    // of this shape is fetched meanwhile.
    void set(Index first_panel, Input matrix, const float* shift, Output rounded,
             const float* next = nullptr);

    const Quad* quads(Index panel) const { return quads_[panel]; }
    Terms& terms(Index panel) const { return terms_.data[panel]; }

  private:
    Buffer<Quad> quads_;
    Buffer<Terms> terms_;
};

// From the integer product of a row and a column to the function's value. Either may be a vector of them.
template <class OfRow, class OfColumn>
LASC_INLINE Floats from_dots(Ints dots, OfRow step, OfRow zero, OfColumn unit, OfColumn total,
                             OfColumn intercept) {
    return (__builtin_convertvector(dots, Floats) - zero * total) * (step * unit) + intercept;
}

}  // namespace lasc
