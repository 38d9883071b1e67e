// The inner loop in 8 bits. A lane holds a quad, which is four bytes, and one step multiplies all four.
//
// Every build gives the same integers, provided that no quad of slopes has first two or last two that add
// up to more than 128 in size. AVX2 sums those pairs' products in 16 bits.
#pragma once

#include "simd.h"

#if defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace lasc {

using Quad = std::uint32_t;
using Quads = Quad __attribute__((vector_size(4 * kLanes)));

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
constexpr bool kHasDotInstruction = true;
#else
constexpr bool kHasDotInstruction = false;
#endif

// A level runs from 0 to 255, and is stored less this. Arm multiplies only signed bytes with signed ones.
#if defined(__ARM_FEATURE_DOTPROD)
constexpr int kLevelShift = 128;
#else
constexpr int kLevelShift = 0;
#endif

LASC_INLINE Quads load(const Quad* source) {
    Quads quads;
    std::memcpy(&quads, source, sizeof quads);
    return quads;
}

// To each lane of `sums`, the dot product of its four levels with its four signed slopes.
LASC_INLINE Ints add_dots(Ints sums, Quads levels, Quads slopes) {
#if defined(__AVX512VNNI__)
    // Around the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(levels), "v"(slopes));
    return sums;
#elif defined(__AVXVNNI__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(levels), "x"(slopes));
    return sums;
#elif defined(__AVX512BW__)
    const __m512i pairs = _mm512_maddubs_epi16(__m512i(levels), __m512i(slopes));
    return sums + Ints(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
    const __m256i pairs = _mm256_maddubs_epi16(__m256i(levels), __m256i(slopes));
    return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#elif defined(__ARM_FEATURE_DOTPROD)
    return Ints(vdotq_s32(int32x4_t(sums), int8x16_t(levels), int8x16_t(slopes)));
#else
    using Halves = std::uint16_t __attribute__((vector_size(4 * kLanes)));
    using SignedHalves = std::int16_t __attribute__((vector_size(4 * kLanes)));
    const Halves even = (Halves(levels) & 0xff) * Halves(SignedHalves(Halves(slopes) << 8) >> 8);
    const Halves odd = (Halves(levels) >> 8) * Halves(SignedHalves(slopes) >> 8);
    const Quads pairs = Quads(even + odd);
    return sums + (Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16);
#endif
}

// sums = left @ right. The entry (row, step) of the left is `left(row, step)`, and the row `step` of the
// right is the vectors that start at `right[step * right_stride]`. One side holds levels, the other slopes.
template <bool LeftHoldsLevels, int Rows, int Width, class Left>
LASC_INLINE void multiply(Ints (&sums)[Rows][Width], Left left, const Quad* right, Index right_stride,
                          Index depth) {
    // Without the instruction a step needs spare registers, and has no long latency to hide.
    constexpr int kRowsAtOnce = kHasDotInstruction || kLanes == 16 ? Rows : Rows / 2;
#pragma GCC unroll 2
    for (int first = 0; first < Rows; first += kRowsAtOnce) {
        Ints some[kRowsAtOnce][Width] = {};
        for (Index step = 0; step < depth; ++step) {
            Quads vectors[Width];
#pragma GCC unroll 4
            for (int column = 0; column < Width; ++column) {
                vectors[column] = load(right + step * right_stride + column * kLanes);
            }
#pragma GCC unroll 8
            for (int row = 0; row < kRowsAtOnce; ++row) {
                const Quads scalar = left(first + row, step) + Quads{};
#pragma GCC unroll 4
                for (int column = 0; column < Width; ++column) {
                    Ints& sum = some[row][column];
                    sum = LeftHoldsLevels ? add_dots(sum, scalar, vectors[column])
                                          : add_dots(sum, vectors[column], scalar);
                }
            }
        }
#pragma GCC unroll 8
        for (int row = 0; row < kRowsAtOnce; ++row) {
#pragma GCC unroll 4
            for (int column = 0; column < Width; ++column) {
                sums[first + row][column] = some[row][column];
            }
        }
    }
}

}  // namespace lasc
