// The Fisher vector's posteriors and pooling. Few posteriors pass the cut-off, and only those are pooled.
#include "mixture_logits.h"
#include "pool_residuals.h"
#include "threads.h"

namespace lasc {
namespace {

constexpr Index kRowsInATask = 8 * kTileRows;
// Rows go through in blocks of this many scores, which bounds the memory should all posteriors count.
constexpr Index kScoresInABlock = 1 << 22;

// e^-17 is below float32's rounding of a total that is at least 1.
constexpr float kNegligibleLogit = -17;

struct Posterior {
    std::int32_t row;
    std::int32_t component;
    float value;
};

class Mixture {
  public:
    Mixture(Input means, Input log_variances, const float* log_priors, bool in_bytes)
        : size_(means.n_rows), logits_(means, log_variances, log_priors, in_bytes) {}

    struct Workspace {
        MixtureLogits::Workspace of_logits;
        Buffer<Floats> likelihoods;
        Buffer<Posterior> posteriors;
        std::vector<std::int32_t> contenders{};
    };

    Workspace make_workspace() const {
        return {
            logits_.make_workspace(), {logits_.n_blocks() * kBlockEntries, kTileVectors}, {size_, kLanes}};
    }

    // Appends the posteriors above `least` of the tile that starts at `first_row`. A NaN counts as above.
    void find_posteriors(Input values, Index first_row, float least, Workspace& workspace,
                         std::vector<Posterior>& found) const {
        const Matrix<Floats> likelihoods = workspace.likelihoods;
        logits_.evaluate(rows_from(values, first_row), workspace.of_logits,
                         reinterpret_cast<Scores*>(likelihoods.data));
        for (int vector = 0; vector < kTileVectors; ++vector) {
            const Index row = first_row + vector * kLanes;
            if (row >= values.n_rows) break;
            const unsigned real_lanes = (1u << std::min<Index>(kLanes, values.n_rows - row)) - 1;
            const Floats per_total = 1 / exponentiate(workspace, vector);
            Posterior* next = workspace.posteriors.data;
            for (std::int32_t place : workspace.contenders) {
                const Floats posteriors = likelihoods[place][vector] * per_total;
                const std::int32_t component = logits_.component(place);
                float lanes[kLanes];
                store(lanes, posteriors);
                const unsigned kept_lanes = ~lane_bits(posteriors <= least) & real_lanes;
                // Every lane is written and only some are kept, as no branch on them could be predicted.
#pragma GCC unroll 16
                for (int lane = 0; lane < kLanes; ++lane) {
                    *next = {static_cast<std::int32_t>(row + lane), component, lanes[lane]};
                    next += (kept_lanes >> lane) & 1;
                }
            }
            found.insert(found.end(), workspace.posteriors.data, next);
        }
    }

  private:
    // Turns one vector's logits into likelihoods relative to the largest, and returns their total. It skips
    // the components that are negligible in every lane, and lists the others in `workspace.contenders`.
    Floats exponentiate(Workspace& workspace, int vector) const {
        const Matrix<Floats> likelihoods = workspace.likelihoods;
        Floats peak = likelihoods[0][vector];
        for (Index component = 1; component < size_; ++component) {
            peak = larger(likelihoods[component][vector], peak);
        }
        std::vector<std::int32_t>& contenders = workspace.contenders;
        contenders.resize(size_);
        Index n_contenders = 0;
        for (std::int32_t component = 0; component < size_; ++component) {
            contenders[n_contenders] = component;
            const Ints is_negligible = likelihoods[component][vector] - peak < kNegligibleLogit;
            n_contenders += lane_bits(~is_negligible) != 0;
        }
        contenders.resize(n_contenders);
        Floats total{};
        for (std::int32_t component : contenders) {
            likelihoods[component][vector] = exponential(likelihoods[component][vector] - peak);
            total += likelihoods[component][vector];
        }
        return total;
    }

    Index size_;
    MixtureLogits logits_;
};

}  // namespace

void pool_posteriors(Input values, Input means, Input log_variances, const float* log_priors,
                     float least_posterior, const float* weights, Segments segments, bool in_bytes,
                     Moments<float> sums, int n_threads) {
    sums.clear();
    const Mixture mixture(means, log_variances, log_priors, in_bytes);
    const Index tasks_in_a_block = std::max<Index>(8, kScoresInABlock / (means.n_rows * kRowsInATask));
    std::vector<std::vector<Posterior>> found(tasks_in_a_block);
    for (Index start = 0; start < values.n_rows; start += tasks_in_a_block * kRowsInATask) {
        const Index n_tasks =
            std::min(tasks_in_a_block, round_up(values.n_rows - start, kRowsInATask) / kRowsInATask);
        const auto make_workspace = [&] { return mixture.make_workspace(); };
        parallel_for(n_tasks, n_threads, make_workspace, [&](Mixture::Workspace& workspace, Index task) {
            // A list of its own keeps this thread off the cache line of its neighbour's list.
            std::vector<Posterior> posteriors = std::move(found[task]);
            posteriors.clear();
            const Index stop = std::min(values.n_rows, start + (task + 1) * kRowsInATask);
            for (Index row = start + task * kRowsInATask; row < stop; row += kTileRows) {
                mixture.find_posteriors(values, row, least_posterior, workspace, posteriors);
            }
            found[task] = std::move(posteriors);
        });
        const auto pairs_of = [&found, segments, weights](Index task, auto visit) {
            for (const auto [row, component, posterior] : found[task]) {
                const auto segment = static_cast<std::int32_t>(segments.of_row[row]);
                visit(component, {row, 0, segment, weights ? weights[row] * posterior : posterior});
            }
        };
        const Pairs pairs(means.n_rows, segments.count, n_tasks, n_threads, pairs_of);
        add_residuals(values, means, pairs, sums, n_threads);
    }
}

}  // namespace lasc
