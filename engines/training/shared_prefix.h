#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engines/model/transformer.h"
#include "engines/ops/common/shapes.h"

namespace troupe {

/// Tokens that several micro-batches begin with. They take one forward pass before those micro-batches, and one
/// backward pass after.
class SharedPrefix {
 public:
  using Forward = std::function<at::Tensor(const PackedTokens&, const Attend&)>;

  SharedPrefix(std::span<const Token> tokens, const at::TensorOptions& options, const Forward& forward);
  SharedPrefix(const SharedPrefix&) = delete;
  SharedPrefix& operator=(const SharedPrefix&) = delete;

  /// The attention of a micro-batch whose `segments` count their rows from the start of this prefix.
  [[nodiscard]] Attend before(const std::vector<Segment>& segments) const;

  /// Backpropagates the gradient that the micro-batches have accumulated for the prefix, if gradients are being
  /// recorded.
  void backward();

 private:
  at::TensorOptions options_;
  std::vector<AttentionInput> layers_;  ///< Detached from the prefix's own graph, so that they collect gradients.
  at::Tensor hidden_;
};

}  // namespace troupe
