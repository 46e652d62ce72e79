#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "engines/inference/page_pool.h"
#include "engines/inference/prefix_cache.h"
#include "engines/model/packed_tokens.h"
#include "messages/sampling.h"
#include "messages/weights.h"

namespace troupe {

/// How much of a prompt or a response is in the KV cache.
struct CacheState {
  std::vector<Page> pages;
  Index tokens = 0;
  StateSlot state = no_state;    ///< In a model with a recurrent state, it is held along with any pages.
  Index shared_pages = 0;        ///< The first so many of a prompt's pages belong to the prefix cache.
  PrefixCache::NodeId root = 0;  ///< Of the weights that began to compute a prompt.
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
  Routing prompt_routing;   ///< Of the prompt as it is in the cache, if the request asks for it.
  Index cached_tokens = 0;  ///< As in SampledGroup.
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

  /// The rows that are not a decode step.
  [[nodiscard]] Index prefilled_tokens() const;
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
  /// A model with a recurrent state has no prefix cache, since the state after a page is not kept.
  explicit Scheduler(SchedulerLimits limits, bool prefix_cache = true)
      : limits_(limits),
        caches_prefixes_(prefix_cache && limits.states == 0),
        pool_(limits.pages),
        states_(limits.states) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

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

  /// Takes back the pages that were left for later turns and requests.
  void evict_unused();

  /// Drops the KV cache that older weights computed: of the unpinned groups that have no token yet, or with
  /// `started_too` of all unpinned groups. No later prompt shares a page of theirs.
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

  /// Takes what the prefix cache has of a group's prompt. False if this pass already computes the next page, for which
  /// the group then waits.
  bool reuse_prefix(ActiveGroup& group);
  /// Gives the prefix cache the pages of a prompt that have been filled.
  void publish_prefix(ActiveGroup& group);
  void trim_prefix_cache();

  /// These return false when nothing more fits in this pass.
  bool plan_prompt(GroupIterator group);
  bool plan_responses(GroupIterator group);
  bool plan_run(GroupIterator group, std::size_t spared_responses, ActiveResponse* response,
                std::span<const Token> tokens, PageRun prefix);

  bool preempt_one(GroupIterator after, std::size_t spared_responses);
  bool drop(CacheState& cache);
  void drop(ActiveGroup& group);

  SchedulerLimits limits_;
  bool caches_prefixes_;
  PagePool pool_;
  PagePool states_;
  PrefixCache prefixes_{pool_};
  std::set<PrefixCache::Key> planned_pages_;  ///< The first page that each prompt of this pass will add.
  Index most_used_pages_ = 0;
  std::list<ActiveGroup> groups_;
  // With these indexes, neither a new group nor a pass has to walk the whole queue.
  std::unordered_map<std::uint64_t, GroupIterator> by_id_;
  std::map<std::int64_t, GroupIterator> first_of_priority_;
  std::vector<std::uint64_t> may_have_finished_;  ///< The groups added or planned since `take_finished`.
  std::list<Parked> parked_;                      ///< Oldest first.
  BatchPlan plan_;
};

}  // namespace troupe
