// Views of the caller's arrays, and working memory.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "simd.h"

namespace lasc {

// A row-major matrix that someone else owns. The leading axes of a larger array count as its rows.
template <class T>
struct Matrix {
    T* data = nullptr;
    Index n_rows = 0;
    Index width = 0;

    T* operator[](Index row) const { return data + row * width; }
    operator Matrix<const T>() const { return {data, n_rows, width}; }
    void fill(T value) const { std::fill_n(data, n_rows * width, value); }
};

using Input = Matrix<const float>;
using Output = Matrix<float>;
using Indices = Matrix<const Index>;

// Expanding |y - mu|^2 cancels badly far from the origin, so the searches move the origin to this point.
inline std::vector<float> mean_of_rows(Input matrix) {
    std::vector<double> sums(matrix.width);
    for (Index row = 0; row < matrix.n_rows; ++row) {
        for (Index column = 0; column < matrix.width; ++column) {
            sums[column] += matrix[row][column];
        }
    }
    std::vector<float> mean(matrix.width);
    for (Index column = 0; column < matrix.width; ++column) {
        mean[column] = static_cast<float>(sums[column] / matrix.n_rows);
    }
    return mean;
}

// An aligned matrix that owns its memory, which starts out undefined.
template <class T = float>
class Buffer : public Matrix<T> {
  public:
    Buffer(Index n_rows, Index width) : Matrix<T>{nullptr, n_rows, width} {
        // With small pages, touching a large buffer for the first time costs as much as filling it.
        // Smaller ones are better left to malloc, which hands back memory that has been touched.
        constexpr Index kHugePage = 1 << 21;
        const Index size = std::max<Index>(1, n_rows * width * sizeof(T));
        const Index alignment = size >= 7 * kHugePage ? kHugePage : 64;
        void* memory = nullptr;
        if (posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        if (alignment == kHugePage) madvise(memory, size, MADV_HUGEPAGE);
#endif
        memory_.reset(memory);
        this->data = static_cast<T*>(memory);
    }

    Buffer(Index n_rows, Index width, T value) : Buffer(n_rows, width) { this->fill(value); }

  private:
    struct Free {
        void operator()(void* memory) const { std::free(memory); }
    };
    std::unique_ptr<void, Free> memory_;
};

}  // namespace lasc
