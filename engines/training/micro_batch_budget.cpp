#include "engines/training/micro_batch_budget.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <stdexcept>

#include "engines/devices/devices.h"
#include "engines/training/prefix_tree.h"

namespace troupe {

std::vector<MicroBatch> MicroBatchBudget::pack(const TrainingBatch& batch,
                                               const std::function<bool(const TrainingResponse&)>& wanted,
                                               bool shares_prefixes) {
  if (batch.whole_groups) return pack_whole_groups(batch, shares_prefixes);
  std::vector<MicroBatch> micros = pack_micro_batches(batch, tokens_, wanted, shares_prefixes);
  for (const MicroBatch& micro : micros) {
    if (micro.responses.size() > 1) largest_splittable_ = std::max(largest_splittable_, micro.rows());
  }
  return micros;
}

std::vector<MicroBatch> MicroBatchBudget::pack_whole_groups(const TrainingBatch& batch, bool shares_prefixes) {
  const auto rows_of = [](const TrainingGroup& group) {
    Index rows = std::ssize(group.prompt);
    for (const TrainingResponse& response : group.responses) rows += std::ssize(response.tokens) - 1;
    return rows;
  };
  std::vector<MicroBatch> micros;
  for (auto next = batch.groups.begin(); next != batch.groups.end();) {
    const auto first = next;
    std::set<const TrainingResponse*> members;
    Index rows = 0;
    for (; next != batch.groups.end() && (next == first || rows + rows_of(*next) <= tokens_); ++next) {
      rows += rows_of(*next);
      for (const TrainingResponse& response : next->responses) members.insert(&response);
    }
    if (next - first > 1) largest_splittable_ = std::max(largest_splittable_, rows);
    const auto is_member = [&](const TrainingResponse& response) { return members.contains(&response); };
    std::ranges::move(pack_micro_batches(batch, rows, is_member, shares_prefixes), std::back_inserter(micros));
  }
  return micros;
}

void MicroBatchBudget::fit(const std::function<void(bool again)>& attempt) {
  const Index before = tokens_;
  for (bool again = false;; again = true) {
    largest_splittable_ = 0;
    try {
      attempt(again);
      return;
    } catch (const c10::OutOfMemoryError& error) {
      // While a generator captures a graph, the allocator may not free its cache, so the same size gets a second try.
      if (!again && !in_lockstep_ && placement_.device == DeviceKind::cuda) {
        release_cached_memory(placement_);
        continue;
      }
      if (in_lockstep_ || largest_splittable_ == 0) {
        tokens_ = before;
        throw std::runtime_error(fmt::format(
            "out of memory, {}; or set recompute_activations, or raise tensor_parallel. {}",
            in_lockstep_
                ? fmt::format("and sharded workers cannot split a pass: set micro_batch_tokens below {}", tokens_)
                : "even for one sample at a time: shorten the samples",
            error.what_without_backtrace()));
      }
    }
    tokens_ = std::min(tokens_, largest_splittable_) / 2;
    spdlog::warn("out of memory, so micro-batches now have at most {} tokens; the gradient stays the same", tokens_);
  }
}

}  // namespace troupe
