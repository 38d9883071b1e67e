// The inner loop of every kernel on descriptors: a small matrix product that stays in registers.
#pragma once

#include "simd.h"

namespace lasc {

// The left operand. Its entry (row, step) is `data[row * row_stride + step * step_stride]`.
struct Scalars {
    const float* data;
    Index row_stride;
    Index step_stride;
};

// The right operand. Its row `step` is the vectors that start at `data[step * step_stride]`.
struct Vectors {
    const float* data;
    Index step_stride;
};

// sums += left @ right, for a left of `Rows` x `depth` and a right of `depth` x `Width` vectors.
template <int Rows, int Width>
LASC_INLINE void multiply_add(Floats (&sums)[Rows][Width], Scalars left, Vectors right, Index depth) {
#pragma GCC unroll 4
    for (Index step = 0; step < depth; ++step) {
        Floats vectors[Width];
#pragma GCC unroll 4
        for (int column = 0; column < Width; ++column) {
            vectors[column] = load(right.data + step * right.step_stride + column * kLanes);
        }
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
            const Floats scalar = splat(left.data[row * left.row_stride + step * left.step_stride]);
#pragma GCC unroll 4
            for (int column = 0; column < Width; ++column) {
                sums[row][column] += scalar * vectors[column];
            }
        }
    }
}

}  // namespace lasc
