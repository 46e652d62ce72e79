#include "engines/rewards/remote_reward.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "engines/hub/pause.h"
#include "engines/rewards/json_lines_child.h"
#include "engines/rewards/lending_pool.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;
using std::chrono::milliseconds;

constexpr milliseconds first_pause{200};
constexpr milliseconds longest_pause{30'000};

Json request_json(const ScoreRequest& request) {
  const Json message{{"role", "user"}, {"content", request.prompt}};
  return {{"prompt", request.prompt},
          {"messages", request.messages.empty() ? Json::array({message}) : Json::parse(request.messages)},
          {"label", request.label},
          {"columns", request.columns.empty() ? Json::object() : Json::parse(request.columns)},
          {"responses", request.responses}};
}

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

[[noreturn]] void refuse(const Json& value, const char* expected) {
  throw GraderError(fmt::format("replied {} in place of {}", repair_utf8(value.dump().substr(0, 200)), expected));
}

double read_number(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1.0 : 0.0;
  if (!value.is_number() || !std::isfinite(value.get<double>())) refuse(value, "a finite number");
  return value.get<double>();
}

Verdict read_verdict(const Json& value) {
  for (const Verdict verdict :
       {Verdict::scored, Verdict::correct, Verdict::wrong, Verdict::no_answer, Verdict::unreadable_label}) {
    if (value == verdict_name(verdict)) return verdict;
  }
  refuse(value, "a verdict: scored, correct, wrong, no_answer or unreadable_label");
}

/// Null where it is missing.
const Json& member(const Json& object, const char* name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

Score read_score(const Json& entry) {
  if (const Json& error = member(entry, "error"); !error.is_null()) {
    return {.verdict = Verdict::grader_error, .error = as_text(error)};
  }
  if (entry.is_object() && !entry.contains("reward")) refuse(entry, R"(a score with "reward")");
  const Json& reward = entry.is_object() ? entry.at("reward") : entry;
  Score score{.reward = read_number(reward)};
  if (reward.is_boolean()) score.verdict = reward.get<bool>() ? Verdict::correct : Verdict::wrong;
  if (const Json& verdict = member(entry, "verdict"); !verdict.is_null()) score.verdict = read_verdict(verdict);
  if (const Json& answer = member(entry, "answer"); !answer.is_null()) score.answer = as_text(answer);
  const Json& metrics = member(entry, "metrics");
  if (!metrics.is_null() && !metrics.is_object()) refuse(metrics, "an object of metrics");
  for (const auto& [name, value] : metrics.items()) score.metrics[name] = read_number(value);
  return score;
}

std::vector<Score> read_scores(const Json& reply, std::size_t responses) {
  if (const Json& error = member(reply, "error"); !error.is_null()) throw GraderError(as_text(error));
  const Json& entries = member(reply, "scores");
  if (!entries.is_array()) refuse(reply, R"({"scores": [...]})");
  if (entries.size() != responses) {
    throw GraderError(fmt::format("replied with {} scores for {} responses", entries.size(), responses));
  }
  std::vector<Score> scores;
  scores.reserve(responses);
  for (const Json& entry : entries) scores.push_back(read_score(entry));
  return scores;
}

bool has_failed(const Score& score) {
  return score.verdict == Verdict::grader_error;
}

class RemoteReward final : public Reward {
 public:
  RemoteReward(RewardSettings settings, std::string name, std::vector<std::shared_ptr<Grader>> graders)
      : settings_(std::move(settings)), name_(std::move(name)), graders_(std::move(graders)) {}

  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) override {
    const Json question = request_json(request);
    std::vector<Score> scores(request.responses.size(), {.verdict = Verdict::grader_error});
    std::int64_t retries = 0;
    for (milliseconds pause = first_pause;; pause = std::min(2 * pause, longest_pause), ++retries) {
      const std::optional<GraderError> failure = attempt(question, scores);
      if (!failure) break;
      if (!failure->worth_retrying || retries == settings_.retries) {
        give_up(*failure, retries + 1, scores);
        break;
      }
      report(retried_, "is asked again", *failure);
      pause_for(std::clamp<milliseconds>(failure->least_pause, pause, longest_pause));
    }
    for (Score& each : scores) each.metrics.try_emplace("retries", static_cast<double>(retries));
    return scores;
  }

  [[nodiscard]] int concurrency() const override { return static_cast<int>(settings_.concurrency); }
  [[nodiscard]] bool needs_label() const override { return false; }

 private:
  /// Replaces the scores that have failed so far. The whole group is sent, since a score may depend on the others.
  std::optional<GraderError> attempt(const Json& question, std::vector<Score>& scores) {
    std::optional<GraderError> failure;
    std::vector<Score> fresh;
    try {
      fresh = read_scores(graders_.borrow()->call(question), scores.size());
    } catch (const GraderError& error) {
      failure = error;
    } catch (const ChildError& error) {
      failure = GraderError(error.what());
    }
    if (failure) fresh.assign(scores.size(), {.verdict = Verdict::grader_error, .error = failure->what()});
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (has_failed(scores[i])) scores[i] = std::move(fresh[i]);
      if (has_failed(scores[i]) && !failure) failure = GraderError(scores[i].error);
    }
    return failure;
  }

  void give_up(const GraderError& failure, std::int64_t tries, std::vector<Score>& scores) {
    if (!settings_.failure_reward) {
      throw std::runtime_error(fmt::format("{} failed{}: {}\nTo go on past such responses, set its failure_reward",
                                           name_, tries > 1 ? fmt::format(" {} times", tries) : "", failure.what()));
    }
    report(abandoned_, "gives its failure_reward", failure);
    for (Score& score : scores) {
      if (has_failed(score)) score.reward = *settings_.failure_reward;
    }
  }

  /// Ever more rarely, so that a grader that is down does not flood the log.
  void report(std::atomic<std::uint64_t>& count, const char* outcome, const GraderError& failure) const {
    const std::uint64_t number = ++count;
    if (std::has_single_bit(number))
      spdlog::warn("{} failed and {} ({} so far): {}", name_, outcome, number, failure.what());
  }

  RewardSettings settings_;
  std::string name_;
  LendingPool<Grader> graders_;
  std::atomic<std::uint64_t> retried_ = 0;
  std::atomic<std::uint64_t> abandoned_ = 0;
};

}  // namespace

std::shared_ptr<Reward> make_remote_reward(const RewardSettings& settings, std::string name,
                                           const std::function<std::unique_ptr<Grader>()>& connect) {
  std::vector<std::shared_ptr<Grader>> graders(static_cast<std::size_t>(settings.concurrency));
  std::ranges::generate(graders, std::cref(connect));
  return std::make_shared<RemoteReward>(settings, std::move(name), std::move(graders));
}

}  // namespace troupe
