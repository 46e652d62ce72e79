#pragma once

#include <mutex>
#include <optional>

#include "actors/run_observer.h"
#include "pipelines/append_file.h"
#include "pipelines/config/config.h"
#include "pipelines/event_file.h"
#include "pipelines/run_folder.h"
#include "pipelines/step_lines.h"

namespace troupe {

/// One line of JSON, with `step` first if there is one. A value that is not finite becomes null.
std::string metrics_json(std::optional<std::int64_t> step, const Metrics& metrics);

/// Its inverse, with `step` as one more metric and NaN for null. Empty for anything but an object.
Metrics parse_metrics(const std::string& line);

/// Writes metrics.jsonl, samples.jsonl and tensorboard/, and passes every event on to `next`. A failed write throws.
class RunRecorder final : public RunObserver {
 public:
  RunRecorder(const RunFolder& folder, LogSamples log_samples, RunObserver& next, bool tensorboard = false);

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override;
  void on_evaluation(std::int64_t step, const Metrics& metrics) override { next_.on_evaluation(step, metrics); }
  void on_row(std::int64_t step, const Metrics& metrics) override;
  void on_warning(const std::string& text) override { next_.on_warning(text); }
  void on_rewind(std::int64_t step) override { next_.on_rewind(step); }

  /// Takes back all that follows `step`, torn lines too. The row of `step` may come again, and is then completed.
  void rewind(std::int64_t step, const Metrics& initial_evaluation);

  /// This and the next may be called while events arrive.
  void sync() const;
  [[nodiscard]] Metrics initial_evaluation() const;

 private:
  void write_row(std::int64_t step, Metrics row);
  void replay_events();

  const RunFolder& folder_;
  RunObserver& next_;
  AppendFile metrics_;
  std::optional<AppendFile> samples_;
  bool with_tokens_;
  bool tensorboard_;
  std::optional<EventFile> events_;
  std::optional<StepLine> last_kept_;  ///< By a rewind, until the next row comes.
  mutable std::mutex initial_mutex_;
  Metrics initial_;  ///< The first evaluation, which joins step 1's row so that every row is a step.
};

/// As it is spelt in samples.jsonl.
const char* finish_name(Finish finish);

}  // namespace troupe
