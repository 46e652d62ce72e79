#include "engines/rewards/remote_reward.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>

#include "engines/rewards/lending_pool.h"
#include "engines/rewards/outages.h"
#include "engines/support/pause.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;
using std::chrono::milliseconds;

constexpr milliseconds first_pause{200};
constexpr milliseconds longest_pause{30'000};
constexpr double usual_outage_seconds = 600.0;

bool has_failed(const Score& score) {
  return score.verdict == Verdict::grader_error;
}

/// A traceback's last line names the exception.
std::string in_one_line(const std::string& cause) {
  const std::size_t first_end = cause.find('\n');
  if (first_end == std::string::npos) return cause;
  return cause.substr(0, first_end) + " ... " + cause.substr(cause.rfind('\n') + 1);
}

Json with_one_response(Json question, std::size_t index) {
  for (const char* list : {"responses", "finish", "response_ids"})
    question[list] = Json::array({question[list][index]});
  return question;
}

class RemoteReward final : public Reward {
 public:
  RemoteReward(RewardSettings settings, std::string name, std::vector<std::shared_ptr<Grader>> graders)
      : settings_(std::move(settings)),
        name_(std::move(name)),
        graders_(std::move(graders)),
        outages_(settings_.outage_seconds.value_or(settings_.retries > 0 ? usual_outage_seconds : 0.0)) {}

  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) override {
    Json question = request_json(request);
    question["steps"] = settings_.steps;
    std::vector<Score> scores(request.responses.size(), {.verdict = Verdict::grader_error});
    const Tries tries = keep_trying(question, scores);
    if (tries.failure) give_up(question, tries, scores);
    for (Score& each : scores) {
      each.metrics.try_emplace("retries", static_cast<double>(tries.count - 1));
      if (has_failed(each) || each.abstains) settle_unscored(each);
    }
    return scores;
  }

  [[nodiscard]] int concurrency() const override { return static_cast<int>(settings_.concurrency); }
  [[nodiscard]] bool needs_label() const override { return false; }
  [[nodiscard]] std::vector<std::string> needed_columns() override { return graders_.borrow()->describe().columns; }

  [[nodiscard]] std::string stall() const override {
    const std::string cause = outages_.cause();
    if (cause.empty()) return "";
    return fmt::format("{} is waiting out an outage, for up to {} s: {}", name_, outages_.limit_seconds(),
                       in_one_line(cause));
  }

 private:
  struct Tries {
    std::int64_t count = 0;
    std::optional<GraderError> failure;  ///< The last try's failure.
    double outage_seconds = 0.0;
  };

  /// Tries that meet an outage do not count towards `retries`.
  Tries keep_trying(const Json& question, std::vector<Score>& scores) {
    Outages::Wait outage(outages_);
    std::int64_t retries = 0;
    milliseconds pause = first_pause;
    for (std::int64_t count = 1;; ++count) {
      const auto start = std::chrono::steady_clock::now();
      const std::optional<GraderError> failure = attempt(question, scores);
      if (!failure || failure->kind == Setback::refusal) return {count, failure};
      if (failure->kind == Setback::outage) {
        const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        if (outage.seconds() == 0.0 && outages_.limit_seconds() > 0.0) {
          report(stalled_,
                 fmt::format("is stalled by an outage, and is asked again for up to {} s", outages_.limit_seconds()),
                 in_one_line(failure->what()));
        }
        const double seconds = std::min(took.count(), settings_.timeout_seconds);
        if (!outage.pause(failure->what(), seconds, failure->least_pause)) return {count, failure, outage.seconds()};
      } else {
        if (retries++ == settings_.retries) return {count, failure};
        report(retried_, "failed and is asked again", in_one_line(failure->what()));
        pause_for(std::exchange(pause, std::min(2 * pause, longest_pause)));
      }
    }
  }

  /// Replaces the scores that have failed so far. The whole group is sent, since a score may depend on the others.
  std::optional<GraderError> attempt(const Json& question, std::vector<Score>& scores) {
    std::optional<GraderError> failure;
    GraderReply fresh;
    try {
      fresh = read_reply(graders_.borrow()->call(question), scores.size());
    } catch (const GraderError& error) {
      failure = error;
    } catch (const ChildError& error) {
      failure = GraderError(error.what(), Setback::crash);
    }
    if (failure) fresh.scores.assign(scores.size(), {.verdict = Verdict::grader_error, .error = failure->what()});
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (has_failed(scores[i])) scores[i] = std::move(fresh.scores[i]);
      if (has_failed(scores[i]) && !failure) {
        failure = GraderError(scores[i].error, fresh.has_outage ? Setback::outage : Setback::error);
      }
    }
    return failure;
  }

  void give_up(const Json& question, const Tries& tries, std::vector<Score>& scores) {
    const GraderError& failure = *tries.failure;
    if (!settings_.failure_reward && !settings_.abstain_on_failure) {
      const bool waited = failure.kind == Setback::outage && outages_.limit_seconds() > 0.0;
      std::string how = tries.count > 1 ? fmt::format("failed {} times", tries.count) : "failed";
      if (waited) how += fmt::format(" in {:.0f} s", tries.outage_seconds);
      throw RewardFailure(
          fmt::format("{} {}: {}\n{}To go on past such responses, set its failure_reward to a number or abstain", name_,
                      how, failure.what(), waited ? "To wait longer, raise its outage_seconds. " : ""),
          failure.what());
    }
    if (failure.kind == Setback::crash && scores.size() > 1 && graders_.borrow()->describe().scores_singly) {
      score_singly(question, scores);
    }
    if (const auto failed = std::ranges::find_if(scores, has_failed); failed != scores.end()) {
      report(abandoned_, settings_.failure_reward ? "failed and gives its failure_reward" : "failed and abstains",
             failed->error);
    }
  }

  /// Finds the responses that kill or hang the function, so that their siblings keep their scores.
  void score_singly(const Json& question, std::vector<Score>& scores) {
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (!has_failed(scores[i])) continue;
      std::vector<Score> one{scores[i]};
      attempt(with_one_response(question, i), one);
      scores[i] = std::move(one.front());
    }
  }

  void settle_unscored(Score& score) const {
    score.abstains = !settings_.failure_reward;
    if (score.abstains) return;
    if (!has_failed(score)) score.error = "the reward is None";
    score.verdict = Verdict::grader_error;
    score.reward = *settings_.failure_reward;
  }

  /// Logs only at powers of two, so that a grader that is down does not flood the log.
  void report(std::atomic<std::uint64_t>& count, const std::string& outcome, const std::string& cause) const {
    const std::uint64_t number = ++count;
    if (std::has_single_bit(number)) spdlog::warn("{} {} ({} so far): {}", name_, outcome, number, cause);
  }

  RewardSettings settings_;
  std::string name_;
  LendingPool<Grader> graders_;
  Outages outages_;
  std::atomic<std::uint64_t> stalled_ = 0;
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
