#pragma once

#include <cstddef>

namespace troupe {

/// A running mean and variance, by Welford's method. Equal samples give exactly their value and a variance of zero.
class Moments {
 public:
  void add(double sample) {
    const double offset = sample - mean_;
    mean_ += offset / static_cast<double>(++count_);
    squares_ += offset * (sample - mean_);
  }

  [[nodiscard]] double mean() const { return mean_; }

  /// Divides by n - 1; 0 with fewer than two samples.
  [[nodiscard]] double variance() const { return count_ < 2 ? 0.0 : squares_ / static_cast<double>(count_ - 1); }

 private:
  std::size_t count_ = 0;
  double mean_ = 0.0;
  double squares_ = 0.0;
};

}  // namespace troupe
