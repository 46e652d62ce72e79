#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "pipelines/driver/run_observer.h"

namespace troupe {

/// Sums the responses of an evaluation, or of one source in a step. Those whose reward abstained count only towards
/// lengths.
class EvalMetrics {
 public:
  /// The responses to one prompt.
  void add(std::span<const TrainedSample> group);

  /// Leaves out each figure that is not defined. Accuracy and pass@k need right answers: verdicts, or rewards that are
  /// all exactly 0 or 1.
  void report(const std::string& prefix, Metrics& metrics) const;

 private:
  struct Mean {
    double total = 0.0;
    double count = 0.0;

    void add(double value) {
      total += value;
      ++count;
    }
    [[nodiscard]] double value() const { return total / count; }
  };

  /// Accuracy and pass@k under one rule for what counts as a pass.
  struct Passes {
    Mean accuracy;
    std::map<std::int64_t, Mean> at_k;  ///< Empty with one sample a prompt.

    void add(std::int64_t samples, std::int64_t scored, std::int64_t passed);
  };

  std::int64_t samples_ = 0;
  double errors_ = 0.0;
  Mean reward_;
  Mean length_;
  Mean truncated_;
  Mean teacher_kl_;  ///< Over sampled tokens.
  double abstained_ = 0.0;
  std::map<std::string, Mean> extras_;  ///< The scores' own metrics.
  Passes by_verdict_;
  Passes by_either_;  ///< A reward of 1 passes too.
  bool has_verdicts_ = false;
  bool has_plain_scores_ = false;
  bool is_binary_ = true;
};

}  // namespace troupe
