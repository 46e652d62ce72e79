#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "engines/model/transformer.h"
#include "engines/ops/common/shapes.h"

namespace troupe {

/// Tokens that several micro-batches begin with. They take one forward pass before those micro-batches, and one
/// backward pass after.
class SharedPrefix {
 public:
  using Forward = std::function<at::Tensor(const PackedTokens&, const Mixers&)>;

  SharedPrefix(std::span<const Token> tokens, const Routing& routing, const Transformer& transformer,
               const Forward& forward);
  SharedPrefix(const SharedPrefix&) = delete;
  SharedPrefix& operator=(const SharedPrefix&) = delete;

  /// The mixers of a micro-batch whose `segments` count their rows from the start of this prefix.
  [[nodiscard]] Mixers before(const std::vector<Segment>& segments) const;

  /// Backpropagates the gradient that the micro-batches have accumulated for the prefix, if gradients are being
  /// recorded.
  void backward();

 private:
  /// These keep what the micro-batches need of a layer, and have the prefix's backward pass take its gradient.
  void keep(Index layer, const AttentionInput& input);
  at::Tensor keep(Index layer, const DeltaOutput& output);

  const Transformer& transformer_;
  bool records_ = c10::GradMode::is_enabled();
  /// By layer. They are detached from the prefix's own graph, so that they collect gradients.
  std::map<Index, AttentionInput> heads_;
  std::map<Index, DeltaState> states_;
  at::Tensor hidden_;
};

}  // namespace troupe
