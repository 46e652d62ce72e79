#include "pipelines/run_folder/sample_lines.h"

#include <nlohmann/json.hpp>

#include "engines/rewards/reward.h"
#include "engines/text/unicode/printable.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string sample_line(std::int64_t step, const std::string& source, const TrainedSample& sample, bool with_tokens) {
  Json row = {{"step", step},
              {"source", source},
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
  return printable(row.dump(-1, ' ', false, Json::error_handler_t::replace)) + '\n';
}

}  // namespace

std::string sample_lines(std::int64_t step, std::span<const TrainedSample> samples, bool with_tokens) {
  std::string lines;
  for (const TrainedSample& sample : samples) lines += sample_line(step, "train", sample, with_tokens);
  return lines;
}

std::string eval_sample_lines(std::int64_t step, const std::string& source, std::span<const TrainedSample> samples,
                              bool with_tokens) {
  std::string lines;
  for (const TrainedSample& sample : samples) {
    lines += sample_line(step, source.empty() ? "eval" : source, sample, with_tokens);
  }
  return lines;
}

const char* finish_name(Finish finish) {
  return finish == Finish::stop ? "stop" : "length";
}

}  // namespace troupe
