#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engines/inference/page_pool.h"
#include "engines/model/packed_tokens.h"
#include "messages/sampling.h"
#include "messages/weights.h"

namespace troupe {

/// How much of a prompt or a response is in the KV cache.
struct CacheState {
  std::vector<Page> pages;
  Index tokens = 0;
  StateSlot state = no_state;  ///< In a model with a recurrent state, it is held along with any pages.
};

struct ActiveResponse {
  Response response;
  CacheState cache;
  std::string bytes;  ///< Decoded so far, if there are stop strings to look for.
  bool finished = false;
  bool keeps_cache = false;  ///< The pages outlive the response, for its episode's next turn.
};

struct ActiveGroup {
  SampleRequest request;
  std::optional<WeightSnapshot> pinned;
  CacheState prompt;
  std::vector<ActiveResponse> responses;
  Routing prompt_routing;  ///< Of the prompt as it is in the cache, if the request asks for it.
};

/// One forward pass. It points into the scheduler's groups, and is valid until they next change.
struct BatchPlan {
  struct NextToken {
    ActiveGroup* group;
    std::size_t response;
    Index output;  ///< Which of `tokens.output_rows` predicts it.
  };

  struct Owner {
    ActiveGroup* group;
    ActiveResponse* response;  ///< Null for the prompt.

    [[nodiscard]] CacheState& cache() const { return response != nullptr ? response->cache : group->prompt; }
  };

  const WeightSnapshot* weights = nullptr;
  PackedTokens tokens;
  std::vector<CachedSegment> segments;
  std::vector<Owner> owners;  ///< One for each segment.
  std::vector<NextToken> next_tokens;
};

struct SchedulerLimits {
  Index pages = 0;
  Index max_batch = 0;
  Index prefill_tokens = 0;  ///< The most rows in a pass beyond one for each response. It bounds how long a pass takes.
  Index states = 0;          ///< At least 2 if each prompt and each response needs a slot for its recurrent state.
};

/// Continuous batching, without touching any tensor. Groups run in order of priority, and when pages run out the last
/// groups are preempted and recomputed later. The first group can always have the whole cache, so it always advances.
class Scheduler {
 public:
  explicit Scheduler(SchedulerLimits limits) : limits_(limits), pool_(limits.pages), states_(limits.states) {}

  /// Each response continues from its draw's `begun`.
  ActiveGroup& add(SampleRequest request, std::optional<WeightSnapshot> pinned);
  void remove(std::uint64_t id);
  [[nodiscard]] bool contains(std::uint64_t id) const { return by_id_.contains(id); }
  [[nodiscard]] bool empty() const { return groups_.empty(); }
  [[nodiscard]] const PagePool& pool() const { return pool_; }
  [[nodiscard]] const std::list<ActiveGroup>& groups() const { return groups_; }

  /// The next pass, over groups that use the same weights as the first one. There must be a group.
  const BatchPlan& plan(const WeightSnapshot& latest);

  /// Records that the planned pass has filled the cache. A plan that is not committed is simply made again.
  void commit();

  /// For a pass that failed part of the way. Unlike keys and values, a recurrent state cannot be written twice, so the
  /// planned groups will be computed again from their start.
  void abandon();

  void finish(ActiveResponse& response);

  /// Removes the groups whose responses have all finished. A group that is one turn of an episode leaves its pages for
  /// the next turn, until others need them.
  std::vector<SampledGroup> take_finished();

  /// Takes back the pages that episodes have left for their next turns.
  void evict_parked();

  /// Drops the KV cache that older weights computed: of the unpinned groups that have no token yet, or with
  /// `started_too` of all unpinned groups.
  void invalidate(bool started_too);

 private:
  using GroupIterator = std::list<ActiveGroup>::iterator;

  /// The KV cache of an episode between two turns.
  struct Parked {
    std::uint64_t episode = 0;
    std::vector<Token> prompt_tokens;
    std::vector<Token> response_tokens;
    CacheState prompt;
    CacheState response;
    std::optional<std::weak_ptr<const NamedTensors>> pinned;
  };
  using ParkedIterator = std::list<Parked>::iterator;

  void erase(GroupIterator group);
  void park(ActiveGroup& group);
  void unpark(ActiveGroup& group);
  ParkedIterator evict(ParkedIterator parked);

  /// These return false when nothing more fits in this pass.
  bool plan_prompt(GroupIterator group);
  bool plan_responses(GroupIterator group);
  bool plan_run(GroupIterator group, std::size_t spared_responses, ActiveResponse* response,
                std::span<const Token> tokens, PageRun prefix);

  bool preempt_one(GroupIterator after, std::size_t spared_responses);
  bool drop(CacheState& cache);
  void drop(ActiveGroup& group);

  SchedulerLimits limits_;
  PagePool pool_;
  PagePool states_;
  std::list<ActiveGroup> groups_;
  // With these indexes, neither a new group nor a pass has to walk the whole queue.
  std::unordered_map<std::uint64_t, GroupIterator> by_id_;
  std::map<std::int64_t, GroupIterator> first_of_priority_;
  std::vector<std::uint64_t> may_have_finished_;  ///< The groups added or planned since `take_finished`.
  std::list<Parked> parked_;                      ///< Oldest first.
  BatchPlan plan_;
};

}  // namespace troupe
