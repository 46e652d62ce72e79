#include "engines/distributed/collective_checks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "engines/devices/devices.h"
#include "engines/distributed/rank_group.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/compute_scope.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds check_patience{60};

class LocalRendezvous final : public Rendezvous {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, check_patience, [&] { return values_.contains(key); })) {
      throw std::runtime_error("another rank did not join");
    }
    return values_.at(key);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

std::vector<CheckResult> check_as_rank(const RankGroupSettings& settings) {
  constexpr int timed_calls = 5;
  const StreamScope scope(settings.placement, StreamRole::policy);
  const at::Device device = tensor_options(settings.placement).device();
  const std::shared_ptr<RankGroup> group = join_rank_group(settings);
  // Rank r holds (r + 1) times a pattern of small whole numbers, whose sums are exact.
  const auto ranks = static_cast<double>(settings.size);
  const std::int64_t part = std::int64_t{1} << (device.is_cuda() ? 24 : 19);
  const at::Tensor pattern =
      at::arange(part * settings.size, at::device(device).dtype(at::kLong)).remainder(31).to(at::kFloat);
  const at::Tensor own = pattern.mul(settings.rank + 1);
  const at::Tensor sums = pattern.mul(ranks * (ranks + 1) / 2);
  const auto part_of = [&](const at::Tensor& whole) { return whole.narrow(0, settings.rank * part, part); };

  std::vector<CheckResult> results;
  const auto check = [&](const char* name, const at::Tensor& result, const at::Tensor& expected, const auto& start) {
    group->wait(start());
    const bool agrees = result.equal(expected);
    const Stopwatch watch;
    for (int call = 0; call < timed_calls; ++call) group->wait(start());
    finish_queued_work(device);
    results.push_back({.operation = name,
                       .failure = agrees ? "" : "its result is wrong",
                       .seconds = watch.seconds() / timed_calls,
                       .bytes = static_cast<double>(own.nbytes())});
  };
  const at::Tensor reduced = own.clone();
  check("all-reduce", reduced, sums, [&] { return group->all_reduce(reduced, Reduction::sum); });
  const at::Tensor gathered = at::zeros_like(own);
  check("all-gather", gathered, pattern, [&] { return group->all_gather(part_of(pattern), gathered); });
  const at::Tensor scattered = at::zeros_like(part_of(own));
  check("reduce-scatter", scattered, part_of(sums), [&] { return group->reduce_scatter(own, scattered); });
  return results;
}

}  // namespace

std::vector<CheckResult> check_collectives(const std::vector<Placement>& ranks) {
  const auto rendezvous = std::make_shared<LocalRendezvous>();
  std::vector<std::future<std::vector<CheckResult>>> running;
  running.reserve(ranks.size());
  for (const Placement placement : ranks) {
    running.push_back(std::async(std::launch::async, check_as_rank,
                                 RankGroupSettings{.rank = std::ssize(running),
                                                   .size = std::ssize(ranks),
                                                   .rendezvous = rendezvous,
                                                   .silence_timeout = check_patience,
                                                   .placement = placement,
                                                   .device_timeout = check_patience,
                                                   .device_identity = device_identity(placement)}));
  }
  std::vector<CheckResult> worst;
  for (auto& rank : running) {
    try {
      const std::vector<CheckResult> results = rank.get();
      if (worst.empty()) worst = results;
      for (std::size_t index = 0; index < results.size(); ++index) {
        if (!results[index].failure.empty()) worst[index] = results[index];
      }
    } catch (const std::exception& error) {
      return {{.operation = "collectives", .failure = error.what()}};
    }
  }
  return worst;
}

}  // namespace troupe
