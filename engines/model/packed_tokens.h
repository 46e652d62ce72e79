#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

/// Pieces of sequences laid end to end, one token a row, with no padding.
struct PackedTokens {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> output_rows;  ///< The rows whose prediction is wanted; a row may appear several times.
  std::vector<std::uint16_t> experts;     ///< Those to replay, as in Routing. They may end before the rows do.

  [[nodiscard]] std::int64_t rows() const { return std::ssize(ids); }

  void append(std::span<const Token> tokens, std::int64_t first_position, const Routing& routing = {}) {
    if (!routing.empty()) {
      experts.resize(rows() * routing.width, Routing::none);
      const auto known = std::min(routing.tokens(), std::int64_t{std::ssize(tokens)});
      experts.insert(experts.end(), routing.experts.begin(), routing.experts.begin() + known * routing.width);
    }
    for (const Token token : tokens) {
      ids.push_back(token);
      positions.push_back(first_position++);
    }
  }

  void clear() {
    ids.clear();
    positions.clear();
    output_rows.clear();
    experts.clear();
  }
};

}  // namespace troupe
