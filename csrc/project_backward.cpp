// From the gradient G of the coordinates Z = X U, with X = Y - mu, to those of U, mu and Y.
#include "projection.h"

namespace lasc {
namespace {

// What one thread works in: `X^T G` and the column sums of G, for one subspace.
class BasisGradient {
  public:
    explicit BasisGradient(const Projection& projection)
        : projector(projection),
          subspaces_(projection.subspaces),
          products_(round_up(subspaces_.dim(), kPanelRows), round_up(subspaces_.p(), kPanelWidth)),
          sums_(1, products_.width) {}

    void clear() {
        products_.fill(0);
        sums_.fill(0);
    }

    void add(const Batch& batch) {
        const Output grad_z = batch.coordinates;
        const Index width = products_.width;
        for (Index axis = 0; axis < subspaces_.dim(); axis += kPanelRows) {
            for (Index direction = 0; direction < width; direction += kPanelWidth) {
                Panel products = {};
                multiply_add(products, {batch.centered.data + axis, 1, batch.centered.width},
                             {grad_z.data + direction, grad_z.width}, batch.size);
                float* target = products_[axis] + direction;
#pragma GCC unroll 8
                for (int row = 0; row < kPanelRows; ++row) {
                    add_to_first(target + row * width, products[row][0], kLanes);
                    add_to_first(target + row * width + kLanes, products[row][1], kLanes);
                }
            }
        }
        for (int number = 0; number < batch.size; ++number) {
            for (Index direction = 0; direction < width; direction += kLanes) {
                add_to_first(sums_.data + direction, load(grad_z[number] + direction), kLanes);
            }
        }
    }

    // The centre's gradient is `-U` times the column sums.
    void write(Index subspace, Gradients gradients) const {
        const Index p = subspaces_.p();
        for (Index axis = 0; axis < subspaces_.dim(); ++axis) {
            const Index row = subspace * subspaces_.dim() + axis;
            Floats products{};
            for (Index direction = 0; direction < p; direction += kLanes) {
                store_first(gradients.bases[row] + direction, load(products_[axis] + direction),
                            p - direction);
                const Floats basis = load_first(subspaces_.bases[row] + direction, p - direction);
                products += basis * load(sums_.data + direction);
            }
            gradients.centers[subspace][axis] = -sum_of_lanes(products);
        }
    }

    Projector projector;

  private:
    Subspaces subspaces_;
    Buffer<> products_;
    Buffer<> sums_;
};

// Each basis as (p, D), padded with zeros to whole vectors down and whole panels across.
Buffer<> transposed_bases(Subspaces subspaces, int n_threads) {
    const Index dim = subspaces.dim();
    const Index p = subspaces.p();
    const Index padded_p = round_up(p, kLanes);
    Buffer<> transposed(subspaces.size() * padded_p, round_up(dim, kPanelWidth));
    parallel_for(subspaces.size(), n_threads, [&](Index subspace) {
        const Input basis{subspaces.basis(subspace), dim, p};
        for (Index axis = 0; axis < transposed.width; axis += kLanes) {
            for (Index direction = 0; direction < p; direction += kLanes) {
                Floats square[kLanes] = {};
                for (int lane = 0; lane < kLanes && axis + lane < dim; ++lane) {
                    square[lane] = load_first(basis[axis + lane] + direction, p - direction);
                }
                transpose(square);
                for (int lane = 0; lane < kLanes; ++lane) {
                    store(transposed[subspace * padded_p + direction + lane] + axis, square[lane]);
                }
            }
        }
    });
    return transposed;
}

// Writes `G U^T` to the rows of a span's pairs, or adds it to them after the first place.
void write_value_gradients(Span span, Input grad_coordinates, Index k, Vectors transposed_basis,
                           Output gathered, Output grad_values) {
    const Index dim = grad_values.width;
    const Index p = grad_coordinates.width;
    const bool adds = span.begin->place > 0;
    for (const Pair* pairs = span.begin; pairs < span.end;) {
        const int n_rows = std::min<Index>(kPanelRows, span.end - pairs);
        float* targets[kPanelRows] = {};
        for (int row = 0; row < n_rows; ++row) {
            std::copy_n(grad_coordinates[pairs[row].row * k + pairs[row].place], p, gathered[row]);
            targets[row] = grad_values[pairs[row].row];
        }
        for (Index axis = 0; axis < dim; axis += kPanelWidth) {
            for (int row = kPanelRows; row < std::min<Index>(2 * kPanelRows, span.end - pairs); ++row) {
                prefetch(grad_values[pairs[row].row] + axis, std::min<Index>(kPanelWidth, dim - axis));
            }
            Panel products = {};
            multiply_add(products, {gathered.data, p, 1},
                         {transposed_basis.data + axis, transposed_basis.step_stride}, p);
#pragma GCC unroll 8
            for (int row = 0; row < kPanelRows; ++row) {
#pragma GCC unroll 2
                for (int vector = 0; vector < kPanelVectors; ++vector) {
                    const Index first = axis + vector * kLanes;
                    if (row >= n_rows || first >= dim) continue;
                    const Floats so_far = adds ? load_first(targets[row] + first, dim - first) : Floats{};
                    store_first(targets[row] + first, so_far + products[row][vector], dim - first);
                }
            }
        }
        pairs += n_rows;
    }
}

}  // namespace

void dictionary_gradients(Input values, Subspaces subspaces, const Pairs& pairs, bool with_coordinates,
                          const GradientOfBatch& gradient_of, Gradients gradients, int n_threads) {
    const bool is_wanted = gradients.bases.n_rows > 0;
    const Projection projection(values, subspaces);
    const auto make_workspace = [&] { return BasisGradient(projection); };
    parallel_for(subspaces.size(), n_threads, make_workspace, [&](BasisGradient& gradient, Index subspace) {
        gradient.clear();
        const auto visit = [&](const Batch& batch) {
            gradient_of(subspace, batch);
            if (is_wanted) gradient.add(batch);
        };
        gradient.projector.for_each_batch(pairs.all_of(subspace), visit, with_coordinates);
        if (is_wanted) gradient.write(subspace, gradients);
    });
}

// A round for each of the k places meets every row once, so threads never add to the same one.
void value_gradients(Input grad_coordinates, Indices indices, Subspaces subspaces, Output grad_values,
                     int n_threads) {
    if (grad_values.n_rows == 0) return;
    const Buffer<> transposed = transposed_bases(subspaces, n_threads);
    const Index rows_in_a_basis = transposed.n_rows / subspaces.size();
    for (std::int32_t place = 0; place < indices.width; ++place) {
        const auto pair_of = [&](std::int32_t row, auto visit) {
            visit(indices[row][place], {row, place, 0, 1});
        };
        const Pairs pairs(subspaces.size(), 1, indices.n_rows, n_threads, pair_of);
        const std::vector<Span> spans = pairs.spans();
        const auto make_workspace = [&] { return Buffer<>(kPanelRows, subspaces.p(), 0); };
        parallel_for(spans.size(), n_threads, make_workspace, [&](const Buffer<>& gathered, Index task) {
            const Vectors basis{transposed[spans[task].entry * rows_in_a_basis], transposed.width};
            write_value_gradients(spans[task], grad_coordinates, indices.width, basis, gathered, grad_values);
        });
    }
}

void project_backward(Input grad_coordinates, Input values, Indices indices, Subspaces subspaces,
                      Gradients gradients, int n_threads) {
    const auto gather = [&](Index, const Batch& batch) {
        for (int number = 0; number < batch.size; ++number) {
            const Pair& pair = batch.pairs[number];
            const float* source = grad_coordinates[pair.row * indices.width + pair.place];
            std::copy_n(source, subspaces.p(), batch.coordinates[number]);
        }
    };
    if (gradients.bases.n_rows > 0) {
        const Pairs pairs(indices, subspaces.size(), n_threads);
        dictionary_gradients(values, subspaces, pairs, false, gather, gradients, n_threads);
    }
    value_gradients(grad_coordinates, indices, subspaces, gradients.values, n_threads);
}

}  // namespace lasc
