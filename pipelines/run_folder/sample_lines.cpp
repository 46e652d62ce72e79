#include "pipelines/run_folder/sample_lines.h"

#include <nlohmann/json.hpp>

#include "engines/rewards/reward.h"
#include "engines/text/unicode/printable.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json branch_lines(const TrainedSample& sample) {
  Json branches = Json::array();
  std::size_t first = 0;
  for (const Branch& branch : sample.branches) {
    const auto own = [&]<class T>(const std::vector<T>& list) {
      const std::span<const T> part = list.empty() ? std::span(list) : std::span(list).subspan(first, branch.tokens);
      return std::vector<T>(part.begin(), part.end());
    };
    branches.push_back({{"prompt_ids", branch.prompt_ids},
                        {"response_ids", own(sample.response.tokens)},
                        {"logprobs", own(sample.response.logprobs)},
                        {"versions", own(sample.response.versions)},
                        {"advantages", own(sample.advantages)},
                        {"mask", own(sample.mask)}});
    first += branch.tokens;
  }
  return branches;
}

std::string sample_line(std::int64_t step, const std::string& source, const TrainedSample& sample, bool with_tokens) {
  Json row = {{"step", step},
              {"source", source},
              {"epoch", sample.epoch},
              {"row", sample.row},
              {"sample", sample.sample},
              {"prompt", sample.prompt},
              {"response", sample.response.text},
              {"reward", sample.score.abstains || !sample.has_reward ? Json() : Json(sample.score.reward)},
              {"finish", finish_name(sample.response.finish)},
              {"label", sample.label},
              {"answer", sample.score.answer},
              {"verdict", verdict_name(sample.score.verdict)}};
  if (!sample.score.error.empty()) row["error"] = sample.score.error;
  if (!sample.score.metrics.empty()) row["metrics"] = sample.score.metrics;
  if (!sample.score.texts.empty()) row["texts"] = sample.score.texts;
  for (const Turn& turn : sample.turns) {
    row["turns"].push_back({{"branch", turn.branch}, {"given", turn.given}, {"sampled", turn.sampled}});
  }
  if (with_tokens) {
    row["prompt_ids"] = sample.prompt_ids;
    row["response_ids"] = sample.response.tokens;
    row["logprobs"] = sample.response.logprobs;
    row["versions"] = sample.response.versions;
    row["advantages"] = sample.advantages;
    row["mask"] = sample.mask;
    if (!sample.teacher.logprobs.empty()) row["teacher_logprobs"] = sample.teacher.logprobs;
    if (!sample.branches.empty()) row["branches"] = branch_lines(sample);
  }
  return printable(row.dump(-1, ' ', false, Json::error_handler_t::replace)) + '\n';
}

}  // namespace

std::string sample_lines(std::int64_t step, std::span<const TrainedSample> samples, bool with_tokens) {
  std::string lines;
  for (const TrainedSample& sample : samples)
    lines += sample_line(step, sample.source.empty() ? "train" : sample.source, sample, with_tokens);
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
