#include "pool_residuals.h"

#include "threads.h"

namespace lasc {
namespace {

// A run's rows stay in the cache while it is summed in registers, a few vectors of columns at a time.
constexpr int kPairsInARun = 16;
constexpr int kVectorsAtOnce = 4;

template <int Width, bool WithSquares>
LASC_INLINE void add_columns(Input values, const float* center, Span run, Index axis, Index count,
                             Moments<float> sums, Index target) {
    Floats first[Width] = {};
    Floats second[Width] = {};
    for (const Pair* pair = run.begin; pair < run.end; ++pair) {
#pragma GCC unroll 4
        for (int vector = 0; vector < Width; ++vector) {
            const Index column = axis + vector * kLanes;
            const Floats residual =
                load_first(values[pair->row] + column, count) - load_first(center + column, count);
            const Floats weighted = pair->weight * residual;
            first[vector] += weighted;
            second[vector] += weighted * residual;
        }
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < Width; ++vector) {
        add_to_first(sums.first[target] + axis + vector * kLanes, first[vector], count);
        if (WithSquares) add_to_first(sums.second[target] + axis + vector * kLanes, second[vector], count);
    }
}

template <bool WithSquares>
void add_span(Input values, Input centers, Span span, Moments<float> sums) {
    const Index dim = values.width;
    const float* center = centers[span.entry];
    while (span.begin < span.end) {
        const Index segment = span.begin->segment;
        const Index target = segment * centers.n_rows + span.entry;
        Span run{span.entry, span.begin, span.begin};
        float mass = 0;
        for (; run.end < span.end && run.end - run.begin < kPairsInARun && run.end->segment == segment;
             ++run.end) {
            if (span.end - run.end > kPairsInARun) prefetch(values[run.end[kPairsInARun].row], dim);
            mass += run.end->weight;
        }
        sums.mass[target][0] += mass;
        Index axis = 0;
        for (; axis + kVectorsAtOnce * kLanes <= dim; axis += kVectorsAtOnce * kLanes) {
            add_columns<kVectorsAtOnce, WithSquares>(values, center, run, axis, kLanes, sums, target);
        }
        for (; axis < dim; axis += kLanes) {
            add_columns<1, WithSquares>(values, center, run, axis, dim - axis, sums, target);
        }
        span.begin = run.end;
    }
}

}  // namespace

void add_residuals(Input values, Input centers, const Pairs& pairs, Moments<float> sums, int n_threads) {
    const std::vector<Span> spans = pairs.spans();
    const auto add = sums.second.n_rows > 0 ? add_span<true> : add_span<false>;
    parallel_for(spans.size(), n_threads, [&](Index task) { add(values, centers, spans[task], sums); });
}

void pool_residuals(Input values, Indices indices, Input centers, Input weights, Segments segments,
                    Moments<float> sums, int n_threads) {
    sums.clear();
    add_residuals(values, centers, Pairs(indices, centers.n_rows, n_threads, weights, segments), sums,
                  n_threads);
}

}  // namespace lasc
