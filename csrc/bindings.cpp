// The Python module. Each function takes its inputs, then its outputs, then the number of threads.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "arguments.h"
#include "sift_cells.h"

namespace lasc::python {

void search_centers(const In& values_in, const In& centers_in, double scale, bool with_log_total,
                    bool in_bytes, const Out& scores, const IndicesOut& indices_out, const Out& log_totals,
                    int n_threads) {
    const Input centers = view_centers(centers_in);
    const Input values = view("the values", values_in, {kAny, centers.width});
    const Matrix<Index> indices = view("the indices", indices_out, {values.n_rows, kAny});
    require_k(indices.width, centers);
    lasc::search_centers(values, centers, scale, with_log_total, in_bytes,
                         view("the scores", scores, {values.n_rows, indices.width}), indices,
                         view("the log totals", log_totals, {values.n_rows}).data, n_threads);
}

void search_centers_backward(const In& grad_distances, const In& values, const IndicesIn& indices,
                             const In& centers_in, const Out& grad_values, const Out& grad_centers,
                             int n_threads) {
    const Input centers = view_centers(centers_in);
    const Assigned rows(values, indices, centers);
    lasc::search_centers_backward(
        view("the gradient", grad_distances, rows.pairs()), rows.values, rows.indices, centers,
        view("the values' gradient", grad_values, {rows.values.n_rows, centers.width}),
        view("the centers' gradient", grad_centers, {centers.n_rows, centers.width}), n_threads);
}

void search_subspaces(const In& values_in, const In& centers, const In& bases, const std::optional<In>& bias,
                      bool with_log_total, const IndicesOut& indices_out, const Out& log_totals,
                      int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Input values = view("the values", values_in, {kAny, subspaces.dim()});
    const Matrix<Index> indices = view("the indices", indices_out, {values.n_rows, kAny});
    require_k(indices.width, subspaces.centers);
    const float* biases = bias ? view("the bias", *bias, {subspaces.size()}).data : nullptr;
    lasc::search_subspaces(values, subspaces, biases, with_log_total, indices,
                           view("the log totals", log_totals, {values.n_rows}).data, n_threads);
}

void project(const In& values, const IndicesIn& indices, const In& centers, const In& bases, bool in_bytes,
             const Out& coordinates, int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Assigned rows(values, indices, subspaces.centers);
    const Sizes shape{rows.indices.n_rows, rows.indices.width, subspaces.p()};
    lasc::project(rows.values, rows.indices, subspaces, in_bytes, view("the coordinates", coordinates, shape),
                  n_threads);
}

void project_backward(const In& grad, const In& values, const IndicesIn& indices, const In& centers,
                      const In& bases, const OptionalOut& grad_values, const OptionalOut& grad_centers,
                      const OptionalOut& grad_bases, int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Assigned rows(values, indices, subspaces.centers);
    require(rows.indices.width > 0, "k must be at least 1");
    const Sizes shape{rows.indices.n_rows, rows.indices.width, subspaces.p()};
    lasc::project_backward(view("the gradient", grad, shape), rows.values, rows.indices, subspaces,
                           view_gradients(grad_values, grad_centers, grad_bases, rows.values, subspaces),
                           n_threads);
}

void energies(const In& values, const IndicesIn& indices, const In& centers, const In& bases, bool residual,
              bool in_bytes, const Out& out, int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Assigned rows(values, indices, subspaces.centers);
    lasc::energies(rows.values, rows.indices, subspaces, residual, in_bytes,
                   view("the energies", out, rows.pairs()), n_threads);
}

void pool_moments(const In& values, const IndicesIn& indices, const In& centers, const In& bases,
                  const In& weights, const IndicesIn& segments, Index n_segments, bool in_bytes,
                  const MomentArrays<float>& sums, int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Assigned rows(values, indices, subspaces.centers);
    lasc::pool_moments(rows.values, rows.indices, subspaces, view("the weights", weights, rows.pairs()),
                       view_segments(segments, rows.values.n_rows, n_segments), in_bytes,
                       view_moments(sums, n_segments, subspaces.size(), subspaces.p()), n_threads);
}

void pool_moments_backward(const MomentArrays<const float>& grad_sums, const In& values,
                           const IndicesIn& indices, const In& centers, const In& bases, const In& weights,
                           const IndicesIn& segments, Index n_segments, const OptionalOut& grad_values,
                           const OptionalOut& grad_centers, const OptionalOut& grad_bases,
                           const Out& grad_weights, int n_threads) {
    const Subspaces subspaces = view_subspaces(centers, bases);
    const Assigned rows(values, indices, subspaces.centers);
    require(rows.indices.width > 0, "k must be at least 1");
    lasc::pool_moments_backward(view_moments(grad_sums, n_segments, subspaces.size(), subspaces.p()),
                                rows.values, rows.indices, subspaces,
                                view("the weights", weights, rows.pairs()),
                                view_segments(segments, rows.values.n_rows, n_segments),
                                view_gradients(grad_values, grad_centers, grad_bases, rows.values, subspaces),
                                view("the weights' gradient", grad_weights, rows.pairs()), n_threads);
}

void pool_residuals(const In& values, const IndicesIn& indices, const In& centers_in, const In& weights,
                    const IndicesIn& segments, Index n_segments, const Out& residuals, const Out& masses,
                    int n_threads) {
    const Input centers = view_centers(centers_in);
    const Assigned rows(values, indices, centers);
    Moments<float> sums{};
    sums.first = view("the residuals", residuals, {n_segments, centers.n_rows, centers.width});
    sums.mass = view("the masses", masses, {n_segments, centers.n_rows, 1});
    lasc::pool_residuals(rows.values, rows.indices, centers, view("the weights", weights, rows.pairs()),
                         view_segments(segments, rows.values.n_rows, n_segments), sums, n_threads);
}

void pool_posteriors(const In& values_in, const In& means_in, const In& log_variances, const In& log_priors,
                     double least_posterior, const std::optional<In>& weights, const IndicesIn& segments,
                     Index n_segments, bool in_bytes, const MomentArrays<float>& sums, int n_threads) {
    const Input means = view_centers(means_in);
    const Input values = view("the values", values_in, {kAny, means.width});
    const float* row_weights = weights ? view("the weights", *weights, {values.n_rows}).data : nullptr;
    lasc::pool_posteriors(values, means, view("the variances", log_variances, {means.n_rows, means.width}),
                          view("the priors", log_priors, {means.n_rows}).data, least_posterior, row_weights,
                          view_segments(segments, values.n_rows, n_segments), in_bytes,
                          view_moments(sums, n_segments, means.n_rows, means.width), n_threads);
}

void dense_sift(const Pixels& pixels, const Sizes& sizes, const ScaleTuples& scales, Index stride, bool root,
                const std::optional<IndicesIn>& chosen, const Out& values, const Out& xy, int n_threads) {
    const Images images = view_images(pixels, sizes);
    const SiftSettings settings = sift_settings(scales, stride, root);
    const Described out =
        view_described(chosen, values, xy, count_descriptors(images, settings), kDescriptorSize);
    if (out.values.n_rows > 0) lasc::dense_sift(images, settings, out.chosen, out.values, out.xy, n_threads);
}

void dense_color(const Pixels& pixels, const Sizes& sizes, Index cell_size,
                 const std::optional<IndicesIn>& chosen, const Out& values, const Out& xy, int n_threads) {
    const Images images = view_images(pixels, sizes);
    require(cell_size >= 1, "the cell size must be at least 1");
    const Described out =
        view_described(chosen, values, xy, count_color_descriptors(images, cell_size), kColorSize);
    if (out.values.n_rows > 0)
        lasc::dense_color(images, cell_size, out.chosen, out.values, out.xy, n_threads);
}

void pool_sift_moments(const Pixels& pixels, const Sizes& sizes, const ScaleTuples& scales, Index stride,
                       bool root, double position, const In& centers, const In& bases, double scale, Index k,
                       const std::optional<std::tuple<In, In, In, Index, double>>& likelihood_in,
                       const Sizes& cuts_down, const Sizes& cuts_across, bool in_bytes,
                       const MomentArrays<float>& sums, const std::optional<std::tuple<In, Out>>& products_in,
                       int n_threads) {
    const Images images = view_images(pixels, sizes);
    const Subspaces subspaces = view_subspaces(centers, bases);
    require(std::abs(position) <= std::numeric_limits<float>::max(), "position must be finite");
    const Index dim = kDescriptorSize + (position == 0 ? 0 : 2);
    require(subspaces.dim() == dim, "the descriptors have " + std::to_string(dim) +
                                        " dimensions, and the dictionary has " +
                                        std::to_string(subspaces.dim()));
    require_k(k, subspaces.centers);
    for (const Sizes* cuts : {&cuts_down, &cuts_across}) {
        const auto is_in_range = [](Index n_cells) { return 1 <= n_cells && n_cells <= 64; };
        require(cuts->size() <= 64 && std::all_of(cuts->begin(), cuts->end(), is_in_range),
                "a cut is out of range");
    }
    const Regions regions{cuts_down, cuts_across};
    const Index n_segments = images.shapes.size() * regions.count();
    const Index size = subspaces.size();
    std::optional<Likelihood> likelihood;
    if (likelihood_in) {
        const auto& [bias, precisions, its_bases, shortlist, discount] = *likelihood_in;
        require(k <= shortlist && shortlist <= size,
                "the shortlist must lie from k to the size of the dictionary");
        likelihood = {view_subspaces(centers, its_bases), view("the bias", bias, {size}).data,
                      view("the precisions", precisions, {size}).data, shortlist,
                      static_cast<float>(discount)};
    }
    std::optional<Products> products;
    if (products_in) {
        const auto& [its_bases, its_sums] = *products_in;
        const Subspaces paired = view_subspaces(centers, its_bases);
        const Index n_images = images.shapes.size();
        products = {paired, view("the products", its_sums, {n_images, size, paired.p(), paired.p()})};
    }
    lasc::pool_sift_moments(images, sift_settings(scales, stride, root), position, subspaces, scale, k,
                            likelihood, regions, in_bytes,
                            view_moments(sums, n_segments, size, subspaces.p()), products, n_threads);
}

// No argument is converted, as a converted output would be a copy.
template <class... Arguments>
void define(nanobind::module_& module, const char* name, void (*function)(Arguments...)) {
    const auto as_it_is = nanobind::arg().noconvert().none();
    module.def(name, function, (static_cast<void>(sizeof(Arguments)), as_it_is)...,
               nanobind::call_guard<nanobind::gil_scoped_release>());
}

}  // namespace lasc::python

#define LASC_MODULE(name, variable) NB_MODULE(name, variable)

LASC_MODULE(LASC_MODULE_NAME, module) {
    using namespace lasc::python;
    define(module, "search_centers", search_centers);
    define(module, "search_centers_backward", search_centers_backward);
    define(module, "search_subspaces", search_subspaces);
    define(module, "project", project);
    define(module, "project_backward", project_backward);
    define(module, "energies", energies);
    define(module, "pool_moments", pool_moments);
    define(module, "pool_moments_backward", pool_moments_backward);
    define(module, "pool_residuals", pool_residuals);
    define(module, "pool_posteriors", pool_posteriors);
    define(module, "dense_sift", dense_sift);
    define(module, "dense_color", dense_color);
    define(module, "pool_sift_moments", pool_sift_moments);
}
