#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "engines/ops/common/shapes.h"

namespace troupe {

/// Uninitialised floats that start on a cache line. It only grows, so one kept by a thread soon stops allocating.
class Buffer {
 public:
  /// Growing discards the contents.
  float* reserve(Index count) {
    if (count > capacity_) {
      data_.reset();
      data_.reset(static_cast<float*>(::operator new(count * sizeof(float), alignment)));
      capacity_ = count;
    }
    return data_.get();
  }

  [[nodiscard]] float* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t alignment{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, alignment); }
  };

  std::unique_ptr<float, Free> data_;
  Index capacity_ = 0;
};

inline void prefetch(const float* values, Index count) {
  constexpr Index line_floats = 16;
  for (Index at = 0; at < count; at += line_floats) __builtin_prefetch(values + at);
}

}  // namespace troupe
