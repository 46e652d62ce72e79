#include "engines/training/prefix_tree.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

namespace troupe {
namespace {

/// A fork costs a segment, which has its own copy of the keys before it, so one that saves fewer rows is not made.
constexpr Index least_saved_rows = 32;

/// A prompt and a response as the model reads them, and so without the last token.
struct Sequence {
  const TrainingGroup* group;
  const TrainingResponse* response;
  Index shared = 0;  ///< Tokens in common with the sequence before.

  [[nodiscard]] Index prompt() const { return std::ssize(group->prompt); }
  [[nodiscard]] Index size() const { return prompt() + std::ssize(response->tokens) - 1; }
  [[nodiscard]] Token token(Index at) const {
    return at < prompt() ? group->prompt[at] : response->tokens[at - prompt()];
  }
  [[nodiscard]] std::span<const std::uint16_t> experts(Index at) const {
    const Routing& routing = at < prompt() ? group->routing : response->routing;
    const Index row = at < prompt() ? at : at - prompt();
    if (row >= routing.tokens()) return {};
    return std::span(routing.experts).subspan(row * routing.width, routing.width);
  }

  void append_to(PackedTokens& tokens, Index from) const {
    if (from < prompt()) {
      tokens.append(std::span(group->prompt).subspan(from), from, group->routing.slice(from, prompt() - from));
    }
    const Index first = std::max(from, prompt()) - prompt();
    const Index count = size() - prompt() - first;
    tokens.append(std::span(response->tokens).subspan(first, count), prompt() + first,
                  response->routing.slice(first, count));
  }
};

/// Equal tokens that replay other experts give other results, and are not shared.
Index shared_tokens(const Sequence& before, const Sequence& next) {
  const Index known = before.group == next.group ? next.prompt() : 0;
  const Index most = std::min(before.size(), next.size());
  Index at = known;
  while (at < most && before.token(at) == next.token(at) && std::ranges::equal(before.experts(at), next.experts(at))) {
    ++at;
  }
  return at - known >= least_saved_rows ? at : known;
}

/// The sequences of one micro-batch. The first one's `shared` tokens are its shared prefix.
MicroBatch build_tree(std::span<const Sequence> sequences) {
  MicroBatch micro;
  const Index before = sequences.front().shared;
  micro.shared_prefix = std::span(sequences.front().group->prompt).first(before);
  micro.shared_routing = &sequences.front().group->routing;

  std::vector<Index> path(before);  // The row of each token of the latest sequence.
  std::iota(path.begin(), path.end(), 0);
  std::map<Index, Index> parent_ends;  // For the first row of each run, where the rows that it follows end.
  std::set<Index> cuts;
  for (const Sequence& sequence : sequences) {
    path.resize(sequence.shared);
    if (sequence.size() > sequence.shared) {
      const Index parent_end = path.empty() ? 0 : path.back() + 1;
      parent_ends[micro.rows()] = parent_end;
      cuts.insert({micro.rows(), parent_end});
    }
    for (Index row = micro.rows(); std::ssize(path) < sequence.size(); ++row) path.push_back(row);
    sequence.append_to(micro.tokens, sequence.shared);
    for (const Index row : std::span(path).subspan(sequence.prompt() - 1)) {
      micro.tokens.output_rows.push_back(row - before);
    }
    micro.responses.push_back(sequence.response);
  }

  cuts.insert({0, micro.rows()});
  for (auto cut = cuts.find(before); *cut < micro.rows(); ++cut) {
    const auto run = parent_ends.find(*cut);
    const Index parent_end = run == parent_ends.end() ? *cut : run->second;
    const Index parent = parent_end == 0 ? 0 : *std::prev(cuts.find(parent_end));
    micro.segments.push_back({.first_row = *cut,
                              .rows = *std::next(cut) - *cut,
                              .prefix_first_row = parent,
                              .prefix_rows = parent_end - parent});
  }
  return micro;
}

/// Neighbouring sequences that share more with each other than with any other.
struct Subtree {
  std::span<const Sequence> sequences;

  [[nodiscard]] bool is_one_group() const { return sequences.front().group == sequences.back().group; }

  [[nodiscard]] Index rows() const {
    Index sum = sequences.front().size();
    for (const Sequence& sequence : sequences.subspan(1)) sum += sequence.size() - sequence.shared;
    return sum;
  }

  /// The tokens that all of them begin with.
  [[nodiscard]] Index common() const {
    Index least = sequences.front().size();
    for (const Sequence& sequence : sequences.subspan(1)) least = std::min(least, sequence.shared);
    return least;
  }

  /// The common tokens but the last, and but any whose output is needed.
  [[nodiscard]] Index detachable() const {
    Index least = common();
    for (const Sequence& sequence : sequences) least = std::min(least, sequence.prompt());
    return std::max<Index>(0, least - 1);
  }

  /// There must be two sequences or more.
  [[nodiscard]] std::vector<Subtree> children() const {
    const Index fork = common();
    std::vector<Subtree> found;
    std::size_t first = 0;
    for (std::size_t end = 1; end <= sequences.size(); ++end) {
      if (end < sequences.size() && sequences[end].shared > fork) continue;
      found.push_back({sequences.subspan(first, end - first)});
      first = end;
    }
    return found;
  }
};

class TreePacker {
 public:
  TreePacker(Index budget, bool shares_prefixes) : budget_(budget), shares_prefixes_(shares_prefixes) {}

  /// `outer` is how many tokens the tree has in common with its siblings.
  void place(const Subtree& tree, Index outer) {
    const Index rows = tree.rows();
    const bool is_leaf = tree.sequences.size() == 1;
    const bool stays_whole = tree.is_one_group() || tree.common() - outer >= least_saved_rows;
    if (!open_.empty() && rows_ + rows - reusable(tree.sequences.front()) <= budget_) {
      add(tree);
    } else if (is_leaf || (stays_whole && rows <= budget_)) {
      close();
      add(tree);
    } else if (detached_ == 0 && shares_prefixes_ && is_worth_detaching(tree)) {
      close();
      detached_ = tree.detachable();
      owner_ = tree.sequences.front().group;
      place_children(tree);
      detached_ = 0;
    } else {
      if (tree.is_one_group() && detached_ == 0) close();
      place_children(tree);
    }
  }

  std::vector<MicroBatch> finish() && {
    close();
    return std::move(packed_);
  }

 private:
  void place_children(const Subtree& tree) {
    const Index common = tree.common();
    for (const Subtree& child : tree.children()) place(child, common);
  }

  /// About how many rows a shared prefix saves, if the tree is split.
  [[nodiscard]] Index own_saving(const Subtree& tree) const {
    const Index prefix = tree.detachable();
    const Index parts = ceil_div(tree.rows() - prefix, std::max<Index>(1, budget_ - prefix));
    return prefix * (std::min(parts, std::ssize(tree.sequences)) - 1);
  }

  [[nodiscard]] Index saving_below(const Subtree& tree) const {
    Index sum = 0;
    for (const Subtree& child : tree.children()) {
      if (child.sequences.size() > 1 && child.rows() > budget_) sum += std::max(own_saving(child), saving_below(child));
    }
    return sum;
  }

  /// Shared prefixes do not nest, so one is taken where it saves the most. It also costs a pass of its own.
  [[nodiscard]] bool is_worth_detaching(const Subtree& tree) const {
    const Index saving = own_saving(tree);
    return saving > 0 && (tree.is_one_group() || (saving >= budget_ / 4 && saving >= saving_below(tree)));
  }

  /// The tokens of `next` that the open micro-batch has. Only one segment may follow a shared prefix.
  [[nodiscard]] Index reusable(const Sequence& next) const { return next.shared > floor_ ? next.shared : 0; }

  void add(const Subtree& tree) {
    for (Sequence sequence : tree.sequences) {
      if (open_.empty()) {
        rows_ = floor_ = sequence.shared = detached_;
        open_owner_ = owner_;
      } else {
        sequence.shared = reusable(sequence);
        if (sequence.shared == 0) floor_ = 0;
      }
      rows_ += sequence.size() - sequence.shared;
      open_.push_back(sequence);
    }
  }

  void close() {
    if (open_.empty()) return;
    MicroBatch& micro = packed_.emplace_back(build_tree(open_));
    // The parts of a tree point to one copy of their prefix, which is how a pass knows that they belong together.
    if (!micro.shared_prefix.empty()) {
      micro.shared_prefix = std::span(open_owner_->prompt).first(micro.shared_prefix.size());
    }
    open_.clear();
  }

  Index budget_;
  bool shares_prefixes_;
  std::vector<MicroBatch> packed_;

  Index detached_ = 0;  ///< The shared prefix of the tree that is being split, which `owner_`'s prompt begins with.
  const TrainingGroup* owner_ = nullptr;

  std::vector<Sequence> open_;  ///< The micro-batch that is being filled.
  const TrainingGroup* open_owner_ = nullptr;
  Index rows_ = 0;
  Index floor_ = 0;  ///< Its shared prefix's length, for as long as its sequences all begin with that.
};

}  // namespace

std::vector<MicroBatch> pack_micro_batches(const TrainingBatch& batch, Index token_budget,
                                           const std::function<bool(const TrainingResponse&)>& wanted,
                                           bool shares_prefixes) {
  std::vector<Sequence> sequences;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      if (!wanted(response)) continue;
      Sequence next{.group = &group, .response = &response};
      if (!sequences.empty()) next.shared = shared_tokens(sequences.back(), next);
      sequences.push_back(next);
    }
  }
  TreePacker packer(token_budget, shares_prefixes);
  if (!sequences.empty()) packer.place({sequences}, 0);
  return std::move(packer).finish();
}

}  // namespace troupe
