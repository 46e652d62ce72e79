#include "actors/cluster/pools.h"

#include <caf/actor_system.hpp>
#include <spdlog/spdlog.h>

#include <memory>
#include <set>

#include "actors/caf_compat/many_requests.h"
#include "actors/cluster/pool_actor.h"

namespace troupe {
namespace {

/// A generator that has not answered by then is left out, so that a frozen one holds up nobody.
constexpr std::chrono::milliseconds usage_patience{200};
constexpr std::chrono::seconds partials_patience{20};

class GeneratorPool final : public ManyRequests<PoolActor<GeneratorActor, GenerateRequest, SampledGroup>> {
 public:
  using ManyRequests::ManyRequests;

  behavior_type make_behavior() override {
    return {
        [this](GenerateRequest& message) { return generate(std::move(message)); },
        [](WeightSnapshot&) -> caf::result<Installed> { return caf::sec::unexpected_message; },
        [this](PartialsRequest) { return partials(); },
        [this](UsageRequest) { return usage(); },
        on_status(),
        on_member_added(),
        on_member_removed(),
    };
  }

 private:
  caf::result<SampledGroup> generate(GenerateRequest group) {
    if (group.incarnation < incarnation_) return caf::sec::request_receiver_down;
    if (std::exchange(incarnation_, group.incarnation) < group.incarnation) drop_jobs();
    const std::int64_t priority = group.sample.priority;
    const std::int64_t load = std::ssize(group.sample.draws);
    const std::uint64_t episode = group.sample.draws.empty() ? 0 : group.sample.draws.front().episode;
    return take(priority, {.request = std::move(group), .load = load, .affinity = episode});
  }

  /// Asks every member, passes each answer to `add`, and then answers with what `sum` gives.
  template <class Answer, class Request, class Add, class Sum>
  caf::typed_response_promise<Answer> gather(caf::duration patience, const Add& add, const Sum& sum) {
    auto promise = make_response_promise<Answer>();
    const auto missing = std::make_shared<std::size_t>(members().size() + 1);
    auto count = [missing, promise, sum]() mutable {
      if (--*missing == 0) promise.deliver(sum());
    };
    for (const auto& [node, member] : members()) {
      request(member.actor, patience, Request{})
          .then(
              [add, count, from = node](Answer& answer) mutable {
                add(from, answer);
                count();
              },
              [count](caf::error& error) mutable {
                if (std::same_as<Answer, PartialGroups> && error == caf::sec::request_timeout) {
                  spdlog::warn("a generator did not answer in time, so the checkpoint lacks its unfinished responses");
                }
                count();
              });
    }
    count();
    return promise;
  }

  caf::typed_response_promise<PartialGroups> partials() {
    const auto all = std::make_shared<PartialGroups>();
    const auto add = [all](std::int64_t, PartialGroups& part) {
      std::ranges::move(part.groups, std::back_inserter(all->groups));
    };
    return gather<PartialGroups, PartialsRequest>(caf::duration(partials_patience), add, [this, all] {
      add_unreported(*all);
      return std::move(*all);
    });
  }

  /// A group that no generator reported keeps the partial responses that its request carried.
  void add_unreported(PartialGroups& all) {
    std::set<std::uint64_t> reported;
    for (const SampledGroup& group : all.groups) reported.insert(group.id);
    for_each_job([&](const Job& job) {
      const SampleRequest& sample = job.request.sample;
      const auto is_begun = [](const Draw& draw) { return !draw.begun.tokens.empty(); };
      if (reported.contains(sample.id) || std::ranges::none_of(sample.draws, is_begun)) return;
      SampledGroup& group = all.groups.emplace_back(SampledGroup{.id = sample.id});
      for (const Draw& draw : sample.draws) group.responses.push_back(draw.begun);
    });
  }

  /// Tokens add up over the generators, and times are their mean.
  caf::typed_response_promise<GeneratorUsage> usage() {
    const auto add = [this](std::int64_t node, const GeneratorUsage& now) {
      const GeneratorUsage before = std::exchange(last_usage_[node], now);
      const auto generators = static_cast<double>(std::max<std::size_t>(1, members().size()));
      usage_.sampled_tokens += now.sampled_tokens - before.sampled_tokens;
      usage_.prefilled_tokens += now.prefilled_tokens - before.prefilled_tokens;
      usage_.idle_seconds += (now.idle_seconds - before.idle_seconds) / generators;
      usage_.install_seconds += (now.install_seconds - before.install_seconds) / generators;
    };
    return gather<GeneratorUsage, UsageRequest>(caf::duration(usage_patience), add, [this] { return usage_; });
  }

  std::int64_t incarnation_ = 0;
  GeneratorUsage usage_;
  std::map<std::int64_t, GeneratorUsage> last_usage_;
};

class RewardPool final : public ManyRequests<PoolActor<RewardActor, ScoreRequest, GroupScores>> {
 public:
  using ManyRequests::ManyRequests;

  behavior_type make_behavior() override {
    return {
        [this](ScoreRequest& message) { return take(0, {.request = std::move(message)}); },
        on_status(),
        on_member_added(),
        on_member_removed(),
    };
  }
};

}  // namespace

Pool<GeneratorActor> spawn_generator_pool(caf::actor_system& system, std::int64_t capacity) {
  return system.spawn<GeneratorPool>(capacity);
}

Pool<RewardActor> spawn_reward_pool(caf::actor_system& system, std::int64_t capacity) {
  return system.spawn<RewardPool>(capacity);
}

}  // namespace troupe
