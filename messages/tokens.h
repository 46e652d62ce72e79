#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "messages/fields.h"

namespace troupe {

using Token = std::int32_t;

/// Version 0 is the starting model; step s turns version s - 1 into version s.
using Version = std::int64_t;

/// Which of a server's models a request concerns. Model 0 is a server's frozen base, and any other run's only model.
using ModelId = std::int64_t;

/// For each response token, the ids that top-k and top-p left to choose from. Empty when neither was on.
struct KeptTokens {
  std::vector<Token> ids;
  std::vector<std::int32_t> ends;  ///< Where each position's ids end.

  [[nodiscard]] bool empty() const { return ends.empty(); }

  [[nodiscard]] std::span<const Token> at(std::size_t position) const {
    const std::int32_t begin = position == 0 ? 0 : ends[position - 1];
    return std::span(ids).subspan(begin, ends[position] - begin);
  }

  void append(std::span<const Token> kept) {
    ids.insert(ids.end(), kept.begin(), kept.end());
    ends.push_back(static_cast<std::int32_t>(ids.size()));
  }

  TROUPE_FIELDS(ids, ends)
};

/// The experts that a mixture took for some tokens: for each token, each layer's in turn. It is empty if they were not
/// recorded, and may end before the tokens do.
struct Routing {
  /// The last layer routes only the tokens whose output is wanted.
  static constexpr std::uint16_t none = 0xffff;

  std::int32_t width = 0;  ///< Entries for each token.
  std::vector<std::uint16_t> experts;

  [[nodiscard]] bool empty() const { return experts.empty(); }
  [[nodiscard]] std::int64_t tokens() const { return width > 0 ? std::ssize(experts) / width : 0; }

  /// As many as there are of `count` tokens, from `first` on.
  [[nodiscard]] Routing slice(std::int64_t first, std::int64_t count) const {
    const auto at = [this](std::int64_t token) { return experts.begin() + std::min(token, tokens()) * width; };
    return {.width = width, .experts = {at(first), at(first + count)}};
  }

  TROUPE_FIELDS(width, experts)
};

}  // namespace troupe
