#include "pipelines/run_recorder.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>
#include <utility>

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

Json sample_json(std::int64_t step, const TrainedSample& sample, bool with_tokens) {
  Json row = {{"step", step},
              {"epoch", sample.epoch},
              {"row", sample.row},
              {"sample", sample.sample},
              {"prompt", sample.prompt},
              {"response", sample.response.text},
              {"reward", sample.score.abstains ? Json() : Json(sample.score.reward)},
              {"finish", finish_name(sample.response.finish)},
              {"label", sample.label},
              {"answer", sample.score.answer},
              {"verdict", verdict_name(sample.score.verdict)}};
  if (!sample.score.error.empty()) row["error"] = sample.score.error;
  if (!sample.score.metrics.empty()) row["metrics"] = sample.score.metrics;
  if (!sample.score.texts.empty()) row["texts"] = sample.score.texts;
  if (with_tokens) {
    row["prompt_ids"] = sample.prompt_ids;
    row["response_ids"] = sample.response.tokens;
    row["logprobs"] = sample.response.logprobs;
    row["versions"] = sample.response.versions;
    row["advantages"] = sample.advantages;
    row["mask"] = sample.mask;
  }
  return row;
}

}  // namespace

const char* finish_name(Finish finish) {
  return finish == Finish::stop ? "stop" : "length";
}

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
  if (samples_) {
    std::string lines;
    for (const TrainedSample& sample : samples) lines += json_line(sample_json(step, sample, with_tokens_));
    samples_->append(lines);
  }
  next_.on_step(step, metrics, samples);
}

void RunRecorder::on_row(std::int64_t step, const Metrics& metrics) {
  if (step == 0) {
    const std::scoped_lock lock(initial_mutex_);
    initial_ = metrics;
  } else {
    write_row(step, metrics);
  }
  next_.on_row(step, metrics);
}

void RunRecorder::rewind(std::int64_t step, const Metrics& initial_evaluation) {
  last_kept_ = last_line_up_to(folder_.metrics(), step);
  metrics_.cut_to(last_kept_ ? last_kept_->end : 0);
  if (std::filesystem::exists(folder_.samples())) {
    const std::optional<StepLine> last = last_line_up_to(folder_.samples(), step);
    std::optional<AppendFile> unlogged;
    (samples_ ? *samples_ : unlogged.emplace(folder_.samples())).cut_to(last ? last->end : 0);
  }
  if (tensorboard_) replay_events();
  const std::scoped_lock lock(initial_mutex_);
  initial_ = initial_evaluation;
}

void RunRecorder::sync() const {
  metrics_.sync();
  if (samples_) samples_->sync();
}

Metrics RunRecorder::initial_evaluation() const {
  const std::scoped_lock lock(initial_mutex_);
  return initial_;
}

void RunRecorder::write_row(std::int64_t step, Metrics row) {
  if (step == 1) {
    for (const auto& [name, value] : initial_evaluation()) {
      row[std::string(name).insert(name.rfind('/') + 1, "initial_")] = value;
    }
  }
  Metrics news = row;
  if (const std::optional<StepLine> kept = std::exchange(last_kept_, std::nullopt); kept && kept->step == step) {
    for (const auto& [name, value] : parse_metrics(kept->text)) {
      if (name != "step") row[name] = value;
      news.erase(name);
    }
    if (news.empty()) return;
    metrics_.cut_to(kept->begin);
  }
  metrics_.append(metrics_json(step, row));
  if (events_) events_->add(step, news);
}

/// The events are made from metrics.jsonl again, so the two agree however the last launch ended.
void RunRecorder::replay_events() {
  events_.emplace(folder_.tensorboard());
  std::ifstream rows(folder_.metrics());
  for (std::string line; std::getline(rows, line);) {
    Metrics row = parse_metrics(line);
    const auto step = row.extract("step");
    if (step && std::isfinite(step.mapped())) events_->add_past(static_cast<std::int64_t>(step.mapped()), row);
  }
}

}  // namespace troupe
