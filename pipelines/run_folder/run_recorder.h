#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "engines/support/append_file.h"
#include "pipelines/config/config.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/run_folder/event_file.h"
#include "pipelines/run_folder/run_folder.h"
#include "pipelines/run_folder/sample_lines.h"
#include "pipelines/run_folder/step_lines.h"

namespace troupe {

/// One line of JSON, with `step` first if there is one. A value that is not finite becomes null.
std::string metrics_json(std::optional<std::int64_t> step, const Metrics& metrics);

/// The inverse of `metrics_json`, with `step` as one more metric and NaN for null. Empty for anything but an object.
Metrics parse_metrics(const std::string& line);

/// Writes metrics.jsonl, the samples and tensorboard/, and passes every event on to `next`. A failed write throws.
class RunRecorder final : public RunObserver {
 public:
  RunRecorder(const RunFolder& folder, LogSamples log_samples, RunObserver& next, bool tensorboard = false);

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override;
  void on_evaluation(std::int64_t step, const Metrics& metrics) override { next_.on_evaluation(step, metrics); }
  void on_row(std::int64_t step, const Metrics& metrics) override;
  void on_warning(const std::string& text) override { next_.on_warning(text); }
  void on_rewind(std::int64_t step) override { next_.on_rewind(step); }
  void on_eval_samples(std::int64_t step, const std::string& source, std::span<const TrainedSample> samples) override;

  /// Moves all that follows `step` to rolled-back/, and drops torn lines. The last row may come again, and is then
  /// completed.
  void rewind(std::int64_t step, const Metrics& initial_evaluation);

  /// These four may be called while events arrive.
  void sync() const;
  [[nodiscard]] Metrics initial_evaluation() const;
  /// With its step, which is 0 if only the first evaluation has run.
  [[nodiscard]] std::pair<std::int64_t, Metrics> latest_evaluation() const;
  /// An `eval/` metric in the row of `step`, if it is there and finite.
  [[nodiscard]] std::optional<double> evaluation(std::int64_t step, const std::string& metric) const;

 private:
  void write_row(std::int64_t step, Metrics row);
  void note_evaluation(std::int64_t step, const Metrics& row);
  void replay_rows();

  const RunFolder& folder_;
  RunObserver& next_;
  AppendFile metrics_;
  std::optional<AppendFile> samples_;
  bool with_tokens_;
  bool tensorboard_;
  std::optional<EventFile> events_;
  std::optional<StepLine> last_row_;
  std::int64_t rewound_to_ = -1;  ///< Reset when an evaluation's samples arrive.

  mutable std::mutex mutex_;  ///< Guards the members below.
  std::optional<AppendFile> eval_samples_;
  Metrics initial_;  ///< The first evaluation, which joins step 1's row so that every row is a step.
  std::map<std::int64_t, Metrics> evaluations_;
};

}  // namespace troupe
