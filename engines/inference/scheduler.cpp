#include "engines/inference/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace troupe {
namespace {

/// At most this many batches of episodes stay parked. The scheduler cannot tell an episode's last turn from the others,
/// so while pages are plentiful only this bound frees a finished episode's.
constexpr Index parked_batches = 4;
/// An agent may go back to an earlier branch, as it does after a sub-agent's calls.
constexpr Index parked_per_episode = 4;
/// The prefix cache may keep this many unused pages, or as many as were ever in use at once, so that its memory follows
/// the load.
constexpr Index least_unused_pages = 256;

bool is_episode(const ActiveGroup& group) {
  return group.request.draws.front().episode != 0;
}

/// The page of a prompt's last token is never shared, since that token's output is needed.
Index sharable_pages(const ActiveGroup& group) {
  return (std::ssize(group.request.prompt) - 1) / page_tokens;
}

/// Such a response gets its token from the pass that completes the prompt.
bool awaits_first_token(const ActiveResponse& active) {
  return !active.finished && active.response.tokens.empty();
}

}  // namespace

Index BatchPlan::prefilled_tokens() const {
  Index sum = 0;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    if (owners[index].response == nullptr || segments[index].rows > 1) sum += segments[index].rows;
  }
  return sum;
}

ActiveGroup& Scheduler::add(SampleRequest request, std::optional<WeightSnapshot> pinned) {
  const auto later = first_of_priority_.upper_bound(request.priority);
  const auto place = later == first_of_priority_.end() ? groups_.end() : later->second;
  std::vector<ActiveResponse> responses(request.draws.size());
  for (std::size_t index = 0; index < responses.size(); ++index) {
    Draw& draw = request.draws[index];
    ActiveResponse& active = responses[index];
    active.finished = draw.begun.finish == Finish::stop || std::ssize(draw.begun.tokens) >= draw.max_new_tokens;
    active.keeps_cache = draw.episode != 0 && responses.size() == 1;
    active.response = std::exchange(draw.begun, {});
  }
  const auto group = groups_.insert(
      place, {.request = std::move(request), .pinned = std::move(pinned), .responses = std::move(responses)});
  by_id_.emplace(group->request.id, group);
  first_of_priority_.try_emplace(group->request.priority, group);
  may_have_finished_.push_back(group->request.id);
  if (group->responses.front().keeps_cache) unpark(*group);
  return *group;
}

void Scheduler::erase(GroupIterator group) {
  drop(*group);
  by_id_.erase(group->request.id);
  const auto first = first_of_priority_.find(group->request.priority);
  const bool was_first = first->second == group;
  const auto next = groups_.erase(group);
  if (!was_first) return;
  if (next != groups_.end() && next->request.priority == first->first) {
    first->second = next;
  } else {
    first_of_priority_.erase(first);
  }
}

void Scheduler::park(ActiveGroup& group) {
  ActiveResponse& active = group.responses.front();
  if (group.prompt.tokens < std::ssize(group.request.prompt)) return;
  Parked& parked = parked_.emplace_back(Parked{.episode = group.request.draws.front().episode,
                                               .prompt_tokens = std::move(group.request.prompt),
                                               .response_tokens = active.response.tokens,
                                               .prompt = std::exchange(group.prompt, {}),
                                               .response = std::exchange(active.cache, {})});
  if (group.pinned) parked.pinned = group.pinned->tensors;
  if (const std::uint64_t episode = parked.episode;
      std::ranges::count(parked_, episode, &Parked::episode) > parked_per_episode) {
    evict(std::ranges::find(parked_, episode, &Parked::episode));
  }
  if (std::ssize(parked_) > parked_batches * limits_.max_batch) evict(parked_.begin());
}

void Scheduler::unpark(ActiveGroup& group) {
  ActiveResponse& active = group.responses.front();
  const std::vector<Token>& tokens = active.response.tokens;
  const auto is_continued = [&](const Parked& parked) {
    if (parked.episode != group.request.draws.front().episode) return false;
    const auto cached = std::span(parked.response_tokens).first(parked.response.tokens);
    const bool same_weights =
        group.pinned ? parked.pinned && parked.pinned->lock() == group.pinned->tensors : !parked.pinned;
    return same_weights && parked.prompt_tokens == group.request.prompt && tokens.size() > cached.size() &&
           std::equal(cached.begin(), cached.end(), tokens.begin());
  };
  const auto newest = std::ranges::find_if(parked_ | std::views::reverse, is_continued);
  if (newest.base() == parked_.begin()) return;
  const auto parked = std::prev(newest.base());
  group.prompt = std::exchange(parked->prompt, {});
  active.cache = std::exchange(parked->response, {});
  group.cached_tokens = group.prompt.tokens + active.cache.tokens;
  evict(parked);
}

Scheduler::ParkedIterator Scheduler::evict(ParkedIterator parked) {
  drop(parked->prompt);
  drop(parked->response);
  return parked_.erase(parked);
}

void Scheduler::evict_unused() {
  while (!parked_.empty()) evict(parked_.begin());
  while (prefixes_.unused() > 0) prefixes_.evict_one();
}

void Scheduler::remove(std::uint64_t id) {
  if (const auto found = by_id_.find(id); found != by_id_.end()) erase(found->second);
}

const BatchPlan& Scheduler::plan(const WeightSnapshot& latest) {
  const auto weights_of = [&](const ActiveGroup& group) { return group.pinned ? &*group.pinned : &latest; };
  plan_.weights = weights_of(groups_.front());
  plan_.tokens.clear();
  plan_.segments.clear();
  plan_.owners.clear();
  plan_.next_tokens.clear();
  planned_pages_.clear();
  Index waiting = 0;
  for (auto group = groups_.begin(); group != groups_.end(); ++group) {
    if (weights_of(*group)->fields() != plan_.weights->fields()) continue;
    may_have_finished_.push_back(group->request.id);
    if (!reuse_prefix(*group)) {
      if (++waiting >= limits_.max_batch) break;
      continue;
    }
    if (!plan_prompt(group) || !plan_responses(group)) break;
  }
  return plan_;
}

bool Scheduler::reuse_prefix(ActiveGroup& group) {
  CacheState& cache = group.prompt;
  if (!caches_prefixes_ || cache.tokens == std::ssize(group.request.prompt)) return true;
  const PrefixCache::NodeId root = prefixes_.root(group.pinned, group.request.record_routing);
  if (cache.tokens == 0) {
    cache.root = root;
    group.prompt_routing = {};
  }
  // A prompt that older weights began to compute shares nothing more.
  if (cache.root != root) return true;
  while (cache.shared_pages < sharable_pages(group)) {
    const Index index = cache.shared_pages;
    const PrefixCache::Key key = prefixes_.key_after(root, std::span(cache.pages).first(index), group.request.prompt);
    const std::optional<Page> page = prefixes_.acquire(key, is_episode(group));
    if (!page) return planned_pages_.insert(key).second;
    if (index < std::ssize(cache.pages)) {
      pool_.give_back(std::exchange(cache.pages[index], *page));
    } else {
      cache.pages.push_back(*page);
    }
    if (const Routing& routing = prefixes_.routing(*page); !routing.empty()) {
      std::vector<std::uint16_t>& experts = group.prompt_routing.experts;
      group.prompt_routing.width = routing.width;
      experts.resize(index * routing.experts.size());
      experts.insert(experts.end(), routing.experts.begin(), routing.experts.end());
    }
    cache.tokens = ++cache.shared_pages * page_tokens;
    group.cached_tokens = std::max(group.cached_tokens, cache.tokens);
  }
  return true;
}

void Scheduler::publish_prefix(ActiveGroup& group) {
  CacheState& cache = group.prompt;
  if (!caches_prefixes_ || cache.root != prefixes_.root(group.pinned, group.request.record_routing)) return;
  for (; cache.shared_pages < std::min(sharable_pages(group), cache.tokens / page_tokens); ++cache.shared_pages) {
    const Index index = cache.shared_pages;
    const PrefixCache::Key key =
        prefixes_.key_after(cache.root, std::span(cache.pages).first(index), group.request.prompt);
    if (const std::optional<Page> same = prefixes_.acquire(key, is_episode(group))) {
      pool_.give_back(std::exchange(cache.pages[index], *same));
    } else {
      prefixes_.insert(cache.root, key, cache.pages[index],
                       group.prompt_routing.slice(index * page_tokens, page_tokens), is_episode(group));
    }
  }
}

void Scheduler::trim_prefix_cache() {
  most_used_pages_ = std::max(most_used_pages_, pool_.capacity() - pool_.available() - prefixes_.unused());
  while (prefixes_.unused() > std::max(least_unused_pages, most_used_pages_)) prefixes_.evict_one();
}

bool Scheduler::plan_prompt(GroupIterator group) {
  if (group->prompt.tokens == std::ssize(group->request.prompt)) return true;
  if (!plan_run(group, group->responses.size(), nullptr, group->request.prompt, {})) return false;
  if (std::ranges::none_of(group->responses, awaits_first_token)) return true;
  for (std::size_t response = 0; response < group->responses.size(); ++response) {
    if (!awaits_first_token(group->responses[response])) continue;
    plan_.next_tokens.push_back(
        {.group = &*group, .response = response, .output = std::ssize(plan_.tokens.output_rows)});
  }
  plan_.tokens.output_rows.push_back(plan_.tokens.rows() - 1);
  return true;
}

bool Scheduler::plan_responses(GroupIterator group) {
  const PageRun prompt{
      .pages = group->prompt.pages, .tokens = std::ssize(group->request.prompt), .state = group->prompt.state};
  for (std::size_t index = 0; index < group->responses.size(); ++index) {
    ActiveResponse& active = group->responses[index];
    if (active.finished || active.response.tokens.empty()) continue;
    if (!plan_run(group, index + 1, &active, active.response.tokens, prompt)) return false;
    plan_.next_tokens.push_back({.group = &*group, .response = index, .output = std::ssize(plan_.tokens.output_rows)});
    plan_.tokens.output_rows.push_back(plan_.tokens.rows() - 1);
  }
  return true;
}

bool Scheduler::plan_run(GroupIterator group, std::size_t spared_responses, ActiveResponse* response,
                         std::span<const Token> tokens, PageRun prefix) {
  const BatchPlan::Owner owner{.group = &*group, .response = response};
  CacheState& cache = owner.cache();
  const Index running = std::ssize(plan_.next_tokens);
  const Index room = limits_.prefill_tokens + std::ssize(plan_.segments) + 1 - plan_.tokens.rows();
  const Index rows = std::min(std::ssize(tokens) - cache.tokens, room);
  if (running >= limits_.max_batch) return false;

  // A new sequence leaves the running ones room to grow, or they would preempt it at once.
  const Index missing = pages_for(std::ssize(tokens)) - std::ssize(cache.pages);
  const Index headroom = std::ssize(cache.pages) == cache.shared_pages ? running : 0;
  const bool needs_state = limits_.states > 0 && cache.state == no_state;
  while (pool_.available() < missing + headroom || (needs_state && states_.available() == 0)) {
    if (!preempt_one(group, spared_responses)) return false;
  }
  for (Index page = 0; page < missing; ++page) cache.pages.push_back(pool_.take());
  if (needs_state) cache.state = states_.take();

  plan_.segments.push_back({.first_row = plan_.tokens.rows(),
                            .rows = rows,
                            .prefix = prefix,
                            .own = {.pages = cache.pages, .tokens = cache.tokens + rows, .state = cache.state}});
  plan_.owners.push_back(owner);
  plan_.tokens.append(tokens.subspan(cache.tokens, rows), prefix.tokens + cache.tokens);
  return cache.tokens + rows == std::ssize(tokens);
}

bool Scheduler::preempt_one(GroupIterator after, std::size_t spared_responses) {
  if (prefixes_.evict_one()) return true;
  if (!parked_.empty()) {
    evict(parked_.begin());
    return true;
  }
  for (auto victim = std::prev(groups_.end());; --victim) {
    const auto responses = std::span(victim->responses).subspan(victim == after ? spared_responses : 0);
    for (ActiveResponse& response : responses | std::views::reverse) {
      if (drop(response.cache)) return true;
    }
    if (victim == after) return false;
    if (drop(victim->prompt)) return true;
  }
}

void Scheduler::commit() {
  for (std::size_t index = 0; index < plan_.segments.size(); ++index) {
    plan_.owners[index].cache().tokens = plan_.segments[index].own.tokens;
    if (plan_.owners[index].response == nullptr) publish_prefix(*plan_.owners[index].group);
  }
  trim_prefix_cache();
}

void Scheduler::abandon() {
  if (limits_.states == 0) return;
  for (const BatchPlan::Owner& owner : plan_.owners) drop(*owner.group);
}

void Scheduler::finish(ActiveResponse& response) {
  response.finished = true;
  if (!response.keeps_cache) drop(response.cache);
}

std::vector<SampledGroup> Scheduler::take_finished() {
  std::vector<SampledGroup> finished;
  for (const std::uint64_t id : may_have_finished_) {
    const auto found = by_id_.find(id);
    if (found == by_id_.end() || !std::ranges::all_of(found->second->responses, &ActiveResponse::finished)) continue;
    const auto group = found->second;
    if (group->responses.front().keeps_cache) park(*group);
    SampledGroup& sampled =
        finished.emplace_back(SampledGroup{.id = group->request.id, .cached_tokens = group->cached_tokens});
    for (ActiveResponse& active : group->responses) sampled.responses.push_back(std::move(active.response));
    erase(group);
  }
  may_have_finished_.clear();
  return finished;
}

void Scheduler::invalidate(bool started_too) {
  prefixes_.renew();
  for (ActiveGroup& group : groups_) {
    if (!group.pinned && (started_too || std::ranges::any_of(group.responses, awaits_first_token))) drop(group);
  }
  for (auto parked = parked_.begin(); started_too && parked != parked_.end();) {
    parked = parked->pinned ? std::next(parked) : evict(parked);
  }
}

bool Scheduler::drop(CacheState& cache) {
  const bool held_pages = !cache.pages.empty();
  // From the last on, so that a page is evicted before those that lead to it.
  for (Index index = cache.shared_pages; index-- > 0;) prefixes_.release(cache.pages[index]);
  cache.pages.erase(cache.pages.begin(), cache.pages.begin() + std::exchange(cache.shared_pages, 0));
  pool_.give_back(cache.pages);
  if (cache.state != no_state) states_.give_back(std::exchange(cache.state, no_state));
  cache.tokens = 0;
  return held_pages;
}

void Scheduler::drop(ActiveGroup& group) {
  drop(group.prompt);
  for (ActiveResponse& response : group.responses) drop(response.cache);
}

}  // namespace troupe
