#pragma once

#include <optional>

#include "actors/run_observer.h"
#include "pipelines/append_file.h"
#include "pipelines/config/config.h"
#include "pipelines/run_folder.h"

namespace troupe {

/// One line of JSON, with `step` first if there is one. A value that is not finite becomes null.
std::string metrics_json(std::optional<std::int64_t> step, const Metrics& metrics);

/// Writes metrics.jsonl and samples.jsonl, and passes every event on to `next`. A failed write throws.
class RunRecorder final : public RunObserver {
 public:
  RunRecorder(const RunFolder& folder, LogSamples log_samples, RunObserver& next);

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override;
  void on_evaluation(std::int64_t step, const Metrics& metrics) override { next_.on_evaluation(step, metrics); }
  void on_row(std::int64_t step, const Metrics& metrics) override;
  void on_warning(const std::string& text) override { next_.on_warning(text); }

 private:
  RunObserver& next_;
  AppendFile metrics_;
  std::optional<AppendFile> samples_;
  bool with_tokens_;
  Metrics initial_;  ///< The first evaluation, which joins step 1's row so that every row is a step.
};

/// As it is spelt in samples.jsonl.
const char* finish_name(Finish finish);

}  // namespace troupe
