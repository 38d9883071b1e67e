#include "bytes.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "threads.h"

namespace lasc {
namespace {

// Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the low bits.
constexpr float kRounder = 12582912.0f;
// A quad's bytes pair quarters that lie apart, which in SIFT are less alike, and so add up to less.
constexpr int kQuarters[4] = {0, 2, 1, 3};

LASC_INLINE Quads as_byte(Floats rounded, int byte) {
    return (Quads(rounded) & 0xff) << (8 * byte);
}

// `load_first` of a row of `count` floats, from a place that may lie past its end.
LASC_INLINE Floats load_from(const float* row, Index first, Index count) {
    return first < count ? load_first(row + first, count - first) : Floats{};
}

// Rounds up to `kLanes` rows, whose grids are found side by side. `Dim` is their dimension, if that is known
// when compiling, and else 0.
template <Index Dim>
void round_rows(Input values, const Origin& origin, Matrix<Quad> quads, Grid* grids) {
    const Index dim = Dim ? Dim : values.width;
    const float* point = origin.point.data();
    const float* mean = origin.mean.data();
    Floats highs[kLanes] = {};
    Floats lows[kLanes] = {};
    Floats energies[kLanes] = {};
    for (Index row = 0; row < values.n_rows; ++row) {
        Floats high{};
        Floats low{};
        Floats energy{};
        for (Index axis = 0; axis < dim; axis += kLanes) {
            const Floats value = load_from(values[row], axis, dim);
            const Floats offset = value - load_from(point, axis, dim);
            const Floats from_mean = value - load_from(mean, axis, dim);
            high = larger(offset, high);
            low = smaller(offset, low);
            energy += from_mean * from_mean;
        }
        highs[row] = high;
        lows[row] = low;
        energies[row] = energy;
    }
    const Floats low = fold_each(lows, [](Floats a, Floats b) { return smaller(a, b); });
    const Floats high = fold_each(highs, [](Floats a, Floats b) { return larger(a, b); });
    const Floats energy = fold_each(energies, std::plus());
    // One step is spare, so that the origin can lie on the grid.
    const Floats steps = (high - low) / 254;
    const Floats per_step = 1 / larger(steps, splat(std::numeric_limits<float>::min()));
    const Floats below = -low * per_step;
    const Floats nearest = below + kRounder - kRounder;
    const Floats zeros = (nearest < below ? nearest + 1 : nearest) - kLevelShift;

    const Index depth = quads_in(dim);
    for (Index row = 0; row < values.n_rows; ++row) {
        const float factor = per_step[row];
        const float shift = kRounder + zeros[row];
        const float* source = values[row];
        Quad* target = quads[row];
        for (Index first = 0; first < depth; first += kLanes) {
            Quads levels{};
#pragma GCC unroll 4
            for (int byte = 0; byte < 4; ++byte) {
                const Index axis = kQuarters[byte] * depth + first;
                const Floats offset = load_from(source, axis, dim) - load_from(point, axis, dim);
                levels |= as_byte(offset * factor + shift, byte);
            }
            std::memcpy(target + first, &levels, sizeof levels);
        }
        grids[row] = {std::isfinite(energy[row]) ? steps[row] : NAN, zeros[row], energy[row]};
    }
}

}  // namespace

Origin::Origin(Input centers) : mean(mean_of_rows(centers)) {
    const float* nearest = centers[0];
    float least = kInfinity;
    for (Index entry = 0; entry < centers.n_rows; ++entry) {
        const float energy = std::inner_product(centers[entry], centers[entry + 1], centers[entry], 0.0f);
        if (energy < least) nearest = centers[entry];
        least = std::min(least, energy);
    }
    point.assign(nearest, nearest + centers.width);
}

ByteRows::ByteRows(Index n_rows, const Origin& origin)
    : origin_(origin), quads_(n_rows, round_up(depth(), kLanes)), grids_(n_rows, 1) {}

void ByteRows::set(Index first, Input values) {
    const auto round = values.width == 128 ? round_rows<128> : round_rows<0>;
    for (Index row = 0; row < values.n_rows; row += kLanes) {
        const Index count = std::min<Index>(kLanes, values.n_rows - row);
        round({values[row], count, values.width}, origin_, {quads_[first + row], count, quads_.width},
              grids_[first + row]);
    }
}

Descriptors::Descriptors(Input values, const std::optional<Origin>& origin, int n_threads) : floats(values) {
    if (!origin) return;
    bytes.emplace(values.n_rows, *origin);
    constexpr Index kRowsInATask = 1024;
    parallel_for(round_up(values.n_rows, kRowsInATask) / kRowsInATask, n_threads, [&](Index task) {
        const Index first = task * kRowsInATask;
        bytes->set(first, {values[first], std::min(kRowsInATask, values.n_rows - first), values.width});
    });
}

void ByteColumns::set(Index first_panel, Input matrix, const float* shift, Output rounded,
                      const float* next) {
    const Index dim = matrix.n_rows;
    const Index depth = quads_in(dim);
    for (Index column = 0; column < round_up(matrix.width, kWidth); column += kLanes) {
        const Index count = matrix.width - column;
        const auto entries = [=](Index step, int byte) {
            const Index axis = kQuarters[byte] * depth + step;
            return axis < dim && count > 0 ? load_first(matrix[axis] + column, count) : Floats{};
        };
        Floats largest = splat(1e-30f);
        for (Index step = 0; step < depth; ++step) {
#pragma GCC unroll 2
            for (int byte = 0; byte < 4; byte += 2) {
                const Floats a = entries(step, byte);
                const Floats b = entries(step, byte + 1);
                largest = larger(larger(magnitude(a + b), larger(magnitude(a), magnitude(b))), largest);
            }
        }
        const Floats units = largest / 127;
        const Floats per_unit = 1 / units;
        const Index panel = first_panel + column / kWidth;
        Quad* target = quads_[panel] + column % kWidth;
        Floats totals{};
        Floats shifted{};
        for (Index step = 0; step < depth; ++step) {
            Quads quads{};
#pragma GCC unroll 4
            for (int byte = 0; byte < 4; ++byte) {
                const Index axis = kQuarters[byte] * depth + step;
                if (axis >= dim) continue;
                if (next && count > 0) prefetch(next + axis * matrix.width + column, 1);
                const Floats with_rounder = entries(step, byte) * per_unit + kRounder;
                const Floats slopes = with_rounder - kRounder;
                quads |= as_byte(with_rounder, byte);
                totals += slopes;
                shifted += slopes * shift[axis];
                if (rounded.n_rows > 0 && count > 0)
                    store_first(rounded[axis] + column, slopes * units, count);
            }
            std::memcpy(target + step * kWidth, &quads, sizeof quads);
        }
        store(terms(panel).units + column % kWidth, units);
        store(terms(panel).totals + column % kWidth, totals);
        store(terms(panel).intercepts + column % kWidth, shifted * units);
    }
}

}  // namespace lasc
