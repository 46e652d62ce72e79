#include "pipelines/run_folder/run_recorder.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <cmath>
#include <fstream>
#include <utility>

#include "engines/support/durable.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string json_line(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

bool is_count(const std::string& name, double value) {
  return std::abs(value) < 0x1.0p53 && value == std::floor(value) &&
         (name.starts_with("tokens/") || name.starts_with("verdict/") || name.ends_with("_max") ||
          name.ends_with("responses") || name.ends_with("/skipped") || name.ends_with("tokens") ||
          name.ends_with("abstained") || name == "data/epoch");
}

/// Step 1's row also holds the evaluation before training, which is not that step's.
Metrics evaluation_in(Metrics row) {
  std::erase_if(row, [](const auto& metric) {
    const std::string& name = metric.first;
    return !name.starts_with("eval/") || name.find("/initial_", name.rfind('/')) != std::string::npos;
  });
  return row;
}

/// Where the lines of the steps up to `step` end. Step 0 has lines only in eval_samples.jsonl, so only a run that
/// starts again cuts a file back to it.
std::int64_t end_of_step(const std::filesystem::path& file, std::int64_t step) {
  const std::optional<StepLine> last = step > 0 ? last_line_up_to(file, step) : std::nullopt;
  return last ? last->end : 0;
}

/// Copies the lines that follow `step` into `aside`, unless all that follows is a torn line.
void copy_later_steps(const std::filesystem::path& file, std::int64_t step, const std::filesystem::path& aside) {
  const std::optional<StepLine> last = last_line_up_to(file);
  if (!last || last->step <= step) return;
  std::ifstream later(file, std::ios::binary);
  later.seekg(end_of_step(file, step));
  std::filesystem::create_directories(aside);
  write_file(aside / file.filename(), [&](std::ostream& copy) { copy << later.rdbuf(); });
}

}  // namespace

std::string metrics_json(std::optional<std::int64_t> step, const Metrics& metrics) {
  Json row = Json::object();
  if (step) row["step"] = *step;
  for (const auto& [name, value] : metrics) {
    row[name] = is_count(name, value) ? Json(static_cast<std::int64_t>(value)) : Json(value);
  }
  return json_line(row);
}

Metrics parse_metrics(const std::string& line) {
  const Json row = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  Metrics metrics;
  if (!row.is_object()) return metrics;
  for (const auto& [name, value] : row.items()) metrics[name] = value.is_number() ? value.get<double>() : std::nan("");
  return metrics;
}

RunRecorder::RunRecorder(const RunFolder& folder, LogSamples log_samples, RunObserver& next, bool tensorboard)
    : folder_(folder),
      next_(next),
      metrics_(folder.metrics()),
      with_tokens_(log_samples == LogSamples::tokens),
      tensorboard_(tensorboard) {
  if (log_samples != LogSamples::none) samples_.emplace(folder.samples());
}

void RunRecorder::on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) {
  if (samples_) samples_->append(sample_lines(step, samples, with_tokens_));
  next_.on_step(step, metrics, samples);
}

void RunRecorder::on_eval_samples(std::int64_t step, const std::string& source,
                                  std::span<const TrainedSample> samples) {
  if (samples_) {
    const std::scoped_lock lock(mutex_);
    if (!eval_samples_) eval_samples_.emplace(folder_.eval_samples());
    // A checkpoint that was saved during its step's evaluation has that evaluation made again.
    if (std::exchange(rewound_to_, -1) == step) {
      const std::optional<StepLine> before = last_line_up_to(folder_.eval_samples(), step - 1);
      eval_samples_->cut_to(before ? before->end : 0);
    }
    eval_samples_->append(eval_sample_lines(step, source, samples, with_tokens_));
  }
  next_.on_eval_samples(step, source, samples);
}

void RunRecorder::on_row(std::int64_t step, const Metrics& metrics) {
  if (step == 0) {
    const std::scoped_lock lock(mutex_);
    initial_ = metrics;
  } else {
    write_row(step, metrics);
  }
  next_.on_row(step, metrics);
}

void RunRecorder::rewind(std::int64_t step, const Metrics& initial_evaluation) {
  const std::filesystem::path aside = unused_path(folder_.rolled_back() / fmt::format("after-step-{}", step));
  for (const auto& file : {folder_.metrics(), folder_.samples(), folder_.eval_samples()}) {
    copy_later_steps(file, step, aside);
  }
  if (std::filesystem::exists(aside)) {
    spdlog::info("the records that follow step {} are now in {}", step, with_real_paths(aside));
  }
  const auto cut = [step](std::optional<AppendFile>& open, const std::filesystem::path& file) {
    if (!std::filesystem::exists(file)) return;
    std::optional<AppendFile> closed;
    (open ? *open : closed.emplace(file)).cut_to(end_of_step(file, step));
  };
  const std::scoped_lock lock(mutex_);
  last_row_ = step > 0 ? last_line_up_to(folder_.metrics(), step) : std::nullopt;
  metrics_.cut_to(last_row_ ? last_row_->end : 0);
  cut(samples_, folder_.samples());
  cut(eval_samples_, folder_.eval_samples());
  replay_rows();
  initial_ = initial_evaluation;
  rewound_to_ = step;
}

void RunRecorder::sync() const {
  metrics_.sync();
  if (samples_) samples_->sync();
  const std::scoped_lock lock(mutex_);
  if (eval_samples_) eval_samples_->sync();
}

std::optional<double> RunRecorder::evaluation(std::int64_t step, const std::string& metric) const {
  const std::scoped_lock lock(mutex_);
  const auto row = evaluations_.find(step);
  if (row == evaluations_.end()) return std::nullopt;
  const auto value = row->second.find(metric);
  return value != row->second.end() && std::isfinite(value->second) ? std::optional(value->second) : std::nullopt;
}

Metrics RunRecorder::initial_evaluation() const {
  const std::scoped_lock lock(mutex_);
  return initial_;
}

std::pair<std::int64_t, Metrics> RunRecorder::latest_evaluation() const {
  const std::scoped_lock lock(mutex_);
  if (evaluations_.empty()) return {};
  return *evaluations_.rbegin();
}

void RunRecorder::write_row(std::int64_t step, Metrics row) {
  // A checkpoint may hold rows that were written after it was saved.
  if (last_row_ && step < last_row_->step) return;
  if (step == 1) {
    for (const auto& [name, value] : initial_evaluation()) {
      row[std::string(name).insert(name.rfind('/') + 1, "initial_")] = value;
    }
  }
  Metrics news = row;
  std::int64_t begin = last_row_ ? last_row_->end : 0;
  if (last_row_ && last_row_->step == step) {
    for (const auto& [name, value] : parse_metrics(last_row_->text)) {
      if (name != "step") row[name] = value;
      news.erase(name);
    }
    if (news.empty()) return;
    metrics_.cut_to(begin = last_row_->begin);
  }
  const std::string line = metrics_json(step, row);
  metrics_.append(line);
  last_row_ = {.step = step, .begin = begin, .end = begin + std::ssize(line), .text = line};
  if (events_) events_->add(step, news);
  const std::scoped_lock lock(mutex_);
  note_evaluation(step, row);
}

void RunRecorder::note_evaluation(std::int64_t step, const Metrics& row) {
  if (Metrics evaluation = evaluation_in(row); !evaluation.empty()) evaluations_[step] = std::move(evaluation);
}

/// The events are made from metrics.jsonl again, so the two agree however the last launch ended.
void RunRecorder::replay_rows() {
  if (tensorboard_) events_.emplace(folder_.tensorboard());
  evaluations_.clear();
  std::ifstream rows(folder_.metrics());
  for (std::string line; std::getline(rows, line);) {
    Metrics row = parse_metrics(line);
    const auto step = row.extract("step");
    if (!step || !std::isfinite(step.mapped())) continue;
    note_evaluation(static_cast<std::int64_t>(step.mapped()), row);
    if (events_) events_->add_past(static_cast<std::int64_t>(step.mapped()), row);
  }
}

}  // namespace troupe
