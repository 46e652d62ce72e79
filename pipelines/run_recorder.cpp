#include "pipelines/run_recorder.h"

#include <nlohmann/json.hpp>

#include <cmath>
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
          name.ends_with("responses") || name.ends_with("/skipped"));
}

Json sample_json(std::int64_t step, const TrainedSample& sample, bool with_tokens) {
  Json row = {{"step", step},
              {"epoch", sample.epoch},
              {"row", sample.row},
              {"sample", sample.sample},
              {"prompt", sample.prompt},
              {"response", sample.response.text},
              {"reward", sample.score.reward},
              {"finish", finish_name(sample.response.finish)},
              {"label", sample.label},
              {"answer", sample.score.answer},
              {"verdict", verdict_name(sample.score.verdict)}};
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

RunRecorder::RunRecorder(const RunFolder& folder, LogSamples log_samples, RunObserver& next)
    : next_(next), metrics_(folder.metrics()), with_tokens_(log_samples == LogSamples::tokens) {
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
    for (const auto& [name, value] : metrics)
      initial_[std::string(name).insert(name.rfind('/') + 1, "initial_")] = value;
  } else {
    Metrics row = std::exchange(initial_, {});
    row.insert(metrics.begin(), metrics.end());
    metrics_.append(metrics_json(step, row));
  }
  next_.on_row(step, metrics);
}

}  // namespace troupe
