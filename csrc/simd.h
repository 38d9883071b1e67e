// Vectors of floats, as wide as the instruction set that this build is for.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define LASC_INLINE [[gnu::always_inline]] inline

namespace lasc {

using Index = std::int64_t;

constexpr int kLanes = LASC_LANES;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index round_up(Index size, Index multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

template <class Vector = Floats>
LASC_INLINE Vector splat(float value) {
    return value - Vector{};
}

template <class Vector = Floats>
LASC_INLINE Vector load(const float* source) {
    Vector vector;
    std::memcpy(&vector, source, sizeof vector);
    return vector;
}

template <class Vector>
LASC_INLINE void store(float* target, Vector vector) {
    std::memcpy(target, &vector, sizeof vector);
}

// A comparison's result as a bit for each lane.
LASC_INLINE unsigned lane_bits(Ints mask) {
#if LASC_LANES == 16 && defined(__AVX512DQ__)
    return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask));
#elif LASC_LANES == 8
    return _mm256_movemask_ps(reinterpret_cast<__m256>(mask));
#elif LASC_LANES == 4 && defined(__SSE2__)
    return _mm_movemask_ps(reinterpret_cast<__m128>(mask));
#else
    unsigned bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
        bits |= mask[lane] & (1u << lane);
    }
    return bits;
#endif
}

// Like `load`, but reads no more than `count` floats. The other lanes are zero.
// It stays in registers, as loading a vector that was just stored in parts would stall.
LASC_INLINE Floats load_first(const float* source, Index count) {
    if (count >= kLanes) return load(source);
    Ints lanes;
    for (int lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = lane;
    }
    const Ints is_wanted = lanes < static_cast<std::int32_t>(count);
#if LASC_LANES == 16 && defined(__AVX512DQ__)
    return _mm512_maskz_loadu_ps(lane_bits(is_wanted), source);
#elif LASC_LANES == 8
    return _mm256_maskload_ps(source, reinterpret_cast<__m256i>(is_wanted));
#else
    Floats vector{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) {
        if (is_wanted[lane]) vector[lane] = source[lane];
    }
    return vector;
#endif
}

// The same from bytes.
LASC_INLINE Floats load_first(const std::uint8_t* source, Index count) {
    Ints levels{};
    if (count >= kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) {
            levels[lane] = source[lane];
        }
    } else {
        for (Index lane = 0; lane < count; ++lane) {
            levels[lane] = source[lane];
        }
    }
    return __builtin_convertvector(levels, Floats);
}

// Like `store`, but writes no more than `count` floats.
LASC_INLINE void store_first(float* target, Floats vector, Index count) {
    if (count >= kLanes) return store(target, vector);
    float lanes[kLanes];
    store(lanes, vector);
    for (Index lane = 0; lane < count; ++lane) {
        target[lane] = lanes[lane];
    }
}

LASC_INLINE void add_to_first(float* target, Floats vector, Index count) {
    store_first(target, load_first(target, count) + vector, count);
}

template <class Vector>
LASC_INLINE Vector larger(Vector a, Vector b) {
#if defined(__AVX__)
    // Before version 15, GCC takes a comparison and a blend for this.
    if constexpr (sizeof a == 32) return _mm256_max_ps(a, b);
#endif
#if defined(__AVX512F__)
    if constexpr (sizeof a == 64) return _mm512_maskz_max_ps(-1, a, b);
#endif
    return a > b ? a : b;
}

template <class Vector>
LASC_INLINE Vector smaller(Vector a, Vector b) {
#if defined(__AVX__)
    if constexpr (sizeof a == 32) return _mm256_min_ps(a, b);
#endif
#if defined(__AVX512F__)
    if constexpr (sizeof a == 64) return _mm512_maskz_min_ps(-1, a, b);
#endif
    return a < b ? a : b;
}

template <class Vector>
LASC_INLINE Vector magnitude(Vector vector) {
    using Bits = decltype(vector < vector);
    return reinterpret_cast<Vector>(reinterpret_cast<Bits>(vector) & 0x7fffffff);
}

template <class Vector>
LASC_INLINE Vector square_root(Vector vector) {
    Vector roots;
    for (unsigned lane = 0; lane < sizeof vector / sizeof(float); ++lane) {
        roots[lane] = __builtin_sqrtf(vector[lane]);
    }
    return roots;
}

template <class Vector>
LASC_INLINE float sum_of_lanes(Vector vector) {
    using Four = float __attribute__((vector_size(16)));
    Four fours[sizeof vector / sizeof(Four)];
    std::memcpy(fours, &vector, sizeof vector);
    for (unsigned four = 1; four < sizeof vector / sizeof(Four); ++four) {
        fours[0] += fours[four];
    }
    return (fours[0][0] + fours[0][2]) + (fours[0][1] + fours[0][3]);
}

// e^x for x <= 0, to 2e-7 of itself. Below e^-60 it stops falling, which keeps denormal numbers away.
LASC_INLINE Floats exponential(Floats x) {
    x = larger(splat(-60), x);
    // Adding 1.5 * 2^23 rounds to a whole number n, and leaves n in the low bits.
    constexpr float kRounder = 12582912.0f;
    const Floats rounded = x * 1.44269504f + kRounder;
    const Floats n = rounded - kRounder;
    const Floats rest = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = splat(1.0f / 720);
    for (float coefficient : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
        series = series * rest + coefficient;
    }
    using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
    const Bits two_to_the_n = (reinterpret_cast<Bits>(rounded) + 127) << 23;
    return series * reinterpret_cast<Floats>(two_to_the_n);
}

// Exchanges the lanes of `upper` whose number has the bit `Step` with the lanes of `lower` that lack it.
template <int Step, int... Lane>
LASC_INLINE void exchange_lanes(Floats& upper, Floats& lower, std::integer_sequence<int, Lane...>) {
    const Floats a = upper;
    const Floats b = lower;
#if defined(__clang__)
    upper = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane - Step : Lane)...);
    lower = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane : Lane + Step)...);
#else
    upper = __builtin_shuffle(a, b, Ints{(Lane & Step ? kLanes + Lane - Step : Lane)...});
    lower = __builtin_shuffle(a, b, Ints{(Lane & Step ? kLanes + Lane : Lane + Step)...});
#endif
}

// Transposes a square by exchanging its off-diagonal blocks of side 1, then 2, then 4...
template <int Step = 1>
LASC_INLINE void transpose(Floats (&square)[kLanes]) {
    if constexpr (Step < kLanes) {
#pragma GCC unroll 16
        for (int row = 0; row < kLanes; ++row) {
            if (row & Step) continue;
            exchange_lanes<Step>(square[row], square[row + Step], std::make_integer_sequence<int, kLanes>());
        }
        transpose<2 * Step>(square);
    }
}

// Lane r of the result is the lanes of `square[r]`, combined. It spoils the square.
template <int Step = kLanes / 2, class Combine>
LASC_INLINE Floats fold_each(Floats (&square)[kLanes], Combine combine) {
    if constexpr (Step == 0) {
        return square[0];
    } else {
#pragma GCC unroll 8
        for (int row = 0; row < Step; ++row) {
            exchange_lanes<Step>(square[row], square[row + Step], std::make_integer_sequence<int, kLanes>());
            square[row] = combine(square[row], square[row + Step]);
        }
        return fold_each<Step / 2>(square, combine);
    }
}

template <class T>
LASC_INLINE void prefetch(const T* first, Index count) {
    constexpr Index kItemsInALine = 64 / sizeof(T);
    for (Index offset = 0; offset < count; offset += kItemsInALine) {
        __builtin_prefetch(first + offset, 0, 2);
    }
}

}  // namespace lasc
