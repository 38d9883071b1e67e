// Sums of descriptors about their entries' centres, which VLAD, k-means and the Fisher vector share.
#pragma once

#include "pairs.h"

namespace lasc {

// Adds `w (y - mu)` and `w` of each pair to `sums`, and `w (y - mu)^2` too if `sums.second` has rows.
void add_residuals(Input values, Input centers, const Pairs& pairs, Moments<float> sums, int n_threads);

}  // namespace lasc
