// Sharing tasks among threads. No task's result depends on which thread takes it, or on how many there are.
#pragma once

#include <atomic>
#include <functional>

#include "simd.h"

namespace lasc {

// Runs `work` once on each of up to `n_threads` threads, the caller's among them, and waits for all.
void run_on_threads(int n_threads, const std::function<void()>& work);

// Calls `run(workspace, task)` for each task below `n_tasks`. Each thread makes one workspace.
template <class MakeWorkspace, class Run>
void parallel_for(Index n_tasks, int n_threads, MakeWorkspace make_workspace, Run run) {
    if (n_tasks == 0) return;
    std::atomic<Index> next_task{0};
    run_on_threads(n_tasks == 1 ? 1 : n_threads, [&] {
        Index task = next_task++;
        if (task >= n_tasks) return;
        auto workspace = make_workspace();
        for (; task < n_tasks; task = next_task++) {
            run(workspace, task);
        }
    });
}

// Calls `run(task)` for each task below `n_tasks`.
template <class Run>
void parallel_for(Index n_tasks, int n_threads, Run run) {
    parallel_for(n_tasks, n_threads, [] { return 0; }, [&](int, Index task) { run(task); });
}

}  // namespace lasc
