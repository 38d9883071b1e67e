#include "mixture_logits.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace lasc {
namespace {

// In bytes u and its square share one grid, which this factor keeps the square from filling.
constexpr float kSquareFactor = 0.5f;
// With slopes of this length, rounding a usual descriptor moves a logit by about a half.
constexpr float kLongestByteSlopes = 80;

// The typical variance, for every axis.
std::vector<double> common_log_units(Input log_variances) {
    const double total = std::accumulate(log_variances.data, log_variances[log_variances.n_rows], 0.0);
    return std::vector<double>(log_variances.width, total / (log_variances.n_rows * log_variances.width));
}

// Each axis's whole variance, so that all fill a grid alike.
std::vector<double> own_log_units(Input means, Input log_variances, const std::vector<float>& mean) {
    std::vector<double> units(means.width);
    for (Index axis = 0; axis < means.width; ++axis) {
        for (Index component = 0; component < means.n_rows; ++component) {
            const double offset = means[component][axis] - mean[axis];
            units[axis] += offset * offset + std::exp(log_variances[component][axis]);
        }
        units[axis] = std::log(units[axis] / means.n_rows);
    }
    return units;
}

}  // namespace

MixtureLogits::MixtureLogits(Input means, Input log_variances, const float* log_priors, bool in_bytes)
    : dim_(means.width),
      mean_(mean_of_rows(means)),
      components_(means.n_rows),
      origin_(origin_if(in_bytes, Buffer<>(1, 2 * dim_, 0))) {
    const Index size = means.n_rows;
    const auto log_units =
        origin_ ? own_log_units(means, log_variances, mean_) : common_log_units(log_variances);
    for (double log_unit : log_units) {
        per_unit_.push_back(static_cast<float>(std::exp(-log_unit / 2)));
    }
    const Buffer<> slopes(size, 2 * dim_);
    std::vector<float> intercepts(size);
    for (Index component = 0; component < size; ++component) {
        double intercept = log_priors[component];
        for (Index axis = 0; axis < dim_; ++axis) {
            const double log_variance = log_variances[component][axis] - log_units[axis];
            const double precision = std::exp(static_cast<float>(-log_variance));
            const double mean = static_cast<double>(means[component][axis] - mean_[axis]) * per_unit_[axis];
            slopes[component][axis] = static_cast<float>(mean * precision);
            slopes[component][dim_ + axis] = static_cast<float>(-precision / 2 / kSquareFactor);
            intercept -= (mean * mean * precision + log_variance) / 2;
        }
        intercepts[component] = static_cast<float>(intercept);
    }
    std::iota(components_.begin(), components_.end(), 0);
    if (origin_) set_bytes(slopes, intercepts);
    floats_.emplace(size - n_in_bytes_, 2 * dim_, -kInfinity);
    for (Index place = n_in_bytes_; place < size; ++place) {
        const float* its_slopes = slopes[component(place)];
        floats_->set(place - n_in_bytes_, intercepts[component(place)],
                     [&](Index step) { return its_slopes[step]; });
    }
}

void MixtureLogits::set_bytes(Input slopes, const std::vector<float>& intercepts) {
    const auto is_wide = [&](Index component) {
        const float* own = slopes[component];
        return std::sqrt(std::inner_product(own, own + slopes.width, own, 0.0f)) <= kLongestByteSlopes;
    };
    const Index n_wide =
        std::stable_partition(components_.begin(), components_.end(), is_wide) - components_.begin();
    // Every build's block divides this number, so all round the same components.
    n_in_bytes_ = n_wide / 8 * 8;
    const Buffer<> rounded(slopes.width, n_in_bytes_);
    const Buffer<> rest(slopes.width, n_in_bytes_);
    for (Index step = 0; step < slopes.width; ++step) {
        for (Index place = 0; place < n_in_bytes_; ++place) {
            rest[step][place] = rounded[step][place] = slopes[component(place)][step];
        }
    }
    coarse_.emplace(rounded, origin_->point.data());
    std::transform(rest.data, rest[slopes.width], rounded.data, rest.data, std::minus());
    fine_.emplace(rest, origin_->point.data());
    for (Index place = 0; place < n_in_bytes_; ++place) {
        coarse_->change(place, 1, intercepts[component(place)]);
    }
}

void MixtureLogits::evaluate(Input values, Workspace& workspace, Scores* logits) const {
    if (n_in_bytes_ > 0) evaluate_bytes(values, workspace, logits);
    if (floats_->n_blocks() == 0) return;
    workspace.tile.load_rows(values, mean_.data());
    for (Index axis = 0; axis < dim_; ++axis) {
        float* __restrict plain = workspace.tile[axis];
        float* __restrict squared = workspace.tile[dim_ + axis];
        const float per_unit = per_unit_[axis];
        for (int row = 0; row < kTileRows; ++row) {
            plain[row] *= per_unit;
            squared[row] = kSquareFactor * plain[row] * plain[row];
        }
    }
    for (Index block = 0; block < floats_->n_blocks(); ++block) {
        floats_->evaluate(block, workspace.tile, logits[n_in_bytes_ / kBlockEntries + block]);
    }
}

void MixtureLogits::evaluate_bytes(Input values, Workspace& workspace, Scores* logits) const {
    const Output powers{workspace.powers.data, std::min<Index>(kTileRows, values.n_rows), 2 * dim_};
    for (Index row = 0; row < powers.n_rows; ++row) {
        float* __restrict plain = powers[row];
        float* __restrict squared = plain + dim_;
        for (Index axis = 0; axis < dim_; ++axis) {
            plain[axis] = (values[row][axis] - mean_[axis]) * per_unit_[axis];
            squared[axis] = kSquareFactor * plain[axis] * plain[axis];
        }
    }
    workspace.byte_tile.load_rows(*Descriptors(powers, origin_, 1).bytes, 0, powers.n_rows);
    for (Index block = 0; block < coarse_->n_blocks(); ++block) {
        Scores& sums = logits[block];
        std::memset(sums, 0, sizeof sums);
        for (const ByteScores* part : {&*coarse_, &*fine_}) {
            part->evaluate(block, workspace.byte_tile, [&](int vector, const auto& scores) {
                for (int entry = 0; entry < kBlockEntries; ++entry) {
                    sums[entry][vector] += scores[entry];
                }
            });
        }
    }
}

}  // namespace lasc
