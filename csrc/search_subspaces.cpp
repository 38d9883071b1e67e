// The k best subspaces: every basis streams past a tile of descriptors, and only |z|^2 is kept.
#include "ops.h"
#include "search_centers.h"
#include "threads.h"

namespace lasc {
namespace {

// Each coordinate `U^T (y - mu)` as an entry. A subspace is padded with zeros to whole blocks.
AffineScores coordinate_functions(Subspaces subspaces, const float* origin, int n_threads) {
    const Index p = subspaces.p();
    const Index padded_p = round_up(p, kBlockEntries);
    AffineScores functions(subspaces.size() * padded_p, subspaces.dim(), 0);
    parallel_for(subspaces.size(), n_threads, [&](Index subspace) {
        const Input basis{subspaces.basis(subspace), subspaces.dim(), p};
        std::vector<double> shifts(padded_p);
        for (Index axis = 0; axis < subspaces.dim(); ++axis) {
            const double offset = subspaces.centers[subspace][axis] - origin[axis];
            for (Index direction = 0; direction < p; ++direction) {
                shifts[direction] -= offset * basis[axis][direction];
            }
        }
        for (Index direction = 0; direction < padded_p; ++direction) {
            const auto slope = [&](Index axis) { return direction < p ? basis[axis][direction] : 0.0f; };
            functions.set(subspace * padded_p + direction, static_cast<float>(shifts[direction]), slope);
        }
    });
    return functions;
}

// energies += sign * |z|^2, over the blocks of coordinates from `first_block` on.
void add_energies(const AffineScores& coordinates, Index first_block, Index n_blocks, const RowTile& tile,
                  float sign, Floats (&energies)[kTileVectors]) {
    Floats squares[kTileVectors] = {};
    for (Index block = first_block; block < first_block + n_blocks; ++block) {
        Scores z;
        coordinates.evaluate(block, tile, z);
#pragma GCC unroll 8
        for (int direction = 0; direction < kBlockEntries; ++direction) {
#pragma GCC unroll 4
            for (int vector = 0; vector < kTileVectors; ++vector) {
                squares[vector] += z[direction][vector] * z[direction][vector];
            }
        }
    }
    for (int vector = 0; vector < kTileVectors; ++vector) {
        energies[vector] += sign * squares[vector];
    }
}

}  // namespace

void search_subspaces(Input values, Subspaces subspaces, const float* bias, bool with_log_total,
                      Matrix<Index> indices, float* log_totals, int n_threads) {
    const CenterSearch distances(subspaces.centers, 1);
    const AffineScores coordinates = coordinate_functions(subspaces, distances.mean(), n_threads);
    const Index blocks_in_a_subspace = coordinates.n_blocks() / subspaces.size();

    // The likelihood's score is `bias - |z|^2`, and the residual's is `-|y - mu|^2 + |z|^2`.
    const auto score_block = [&](Index block, const RowTile& tile, Scores& scores) {
        if (!bias) distances.scores().evaluate(block, tile, scores);
        for (int entry = 0; entry < kBlockEntries; ++entry) {
            const Index subspace = block * kBlockEntries + entry;
            if (subspace >= subspaces.size()) {
                std::fill_n(scores[entry], kTileVectors, splat(-kInfinity));
                continue;
            }
            if (bias) std::fill_n(scores[entry], kTileVectors, splat(bias[subspace]));
            add_energies(coordinates, subspace * blocks_in_a_subspace, blocks_in_a_subspace, tile,
                         bias ? -1.0f : 1.0f, scores[entry]);
        }
    };

    const Index k = indices.width;
    const auto make_workspace = [&] { return SearchWorkspace(values.width, k, with_log_total); };
    const Index n_tiles = round_up(values.n_rows, kTileRows) / kTileRows;
    parallel_for(n_tiles, n_threads, make_workspace, [&](SearchWorkspace& workspace, Index tile) {
        const Index first = tile * kTileRows;
        workspace.tile.load_rows(rows_from(values, first), distances.mean());
        workspace.ranking.clear();
        for (Index block = 0; block < distances.scores().n_blocks(); ++block) {
            Scores scores;
            score_block(block, workspace.tile, scores);
            workspace.ranking.offer(block, scores);
        }
        for (int row = 0; row < std::min<Index>(kTileRows, values.n_rows - first); ++row) {
            for (Index place = 0; place < k; ++place) {
                indices[first + row][place] = workspace.winner(row, place);
            }
            log_totals[first + row] = workspace.ranking.log_total(row);
        }
    });
}

}  // namespace lasc
