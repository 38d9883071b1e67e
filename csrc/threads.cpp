// Torch's idle OpenMP threads spin for a while, and would take the cores from any threads of our own.
// So the work goes to those very threads, through the OpenMP runtime that torch has loaded. It is
// looked up by name, which leaves this library linked to neither.
#include "threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace lasc {
namespace {

using OpenMPParallel = void (*)(void (*work)(void*), void* argument, unsigned n_threads, unsigned flags);

std::atomic<OpenMPParallel> openmp_parallel{
    reinterpret_cast<OpenMPParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"))};

// A forked child has none of OpenMP's threads, and would wait for them for ever.
[[maybe_unused]] const int forgets_openmp_in_a_child =
    pthread_atfork(nullptr, nullptr, [] { openmp_parallel = nullptr; });

// Carries the first exception of any thread back to the caller.
struct Team {
    const std::function<void()>& work;
    std::exception_ptr failure{};
    std::mutex mutex{};

    static void run_member(void* address) {
        Team& team = *static_cast<Team*>(address);
        try {
            team.work();
        } catch (...) {
            const std::lock_guard<std::mutex> lock(team.mutex);
            if (!team.failure) team.failure = std::current_exception();
        }
    }
};

void run_on_new_threads(int n_threads, Team& team) {
    std::vector<std::thread> helpers;
    helpers.reserve(n_threads);
    try {
        for (int helper = 1; helper < n_threads; ++helper) {
            helpers.emplace_back(Team::run_member, &team);
        }
    } catch (const std::system_error&) {
        // The threads that did start take all the tasks.
    }
    Team::run_member(&team);
    for (std::thread& helper : helpers) {
        helper.join();
    }
}

}  // namespace

void run_on_threads(int n_threads, const std::function<void()>& work) {
    if (n_threads <= 1) return work();
    Team team{work};
    if (const OpenMPParallel parallel = openmp_parallel) {
        parallel(Team::run_member, &team, n_threads, 0);
    } else {
        run_on_new_threads(n_threads, team);
    }
    if (team.failure) std::rethrow_exception(team.failure);
}

}  // namespace lasc
