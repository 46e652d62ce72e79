#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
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

/// The likeliest ids at each position of a response, the likeliest first. It may end before the tokens do.
struct Likeliest {
  /// The log-probability of a place that holds no id, as where top-k left fewer than `width`.
  static constexpr float vacant = -std::numeric_limits<float>::infinity();

  std::int32_t width = 0;  ///< Entries for each position.
  std::vector<Token> ids;
  std::vector<float> logprobs;

  [[nodiscard]] bool empty() const { return ids.empty(); }
  [[nodiscard]] bool is_rectangular() const {
    return ids.size() == logprobs.size() && (empty() || (width > 0 && std::ssize(ids) % width == 0));
  }

  /// Exactly `count` positions from `first` on, which are vacant beyond the end.
  [[nodiscard]] Likeliest slice(std::size_t first, std::size_t count) const {
    const auto part = [&]<class T>(const std::vector<T>& all, T filler) {
      const auto at = [&](std::size_t place) { return all.data() + std::min(place * width, all.size()); };
      std::vector<T> own(at(first), at(first + count));
      own.resize(count * width, filler);
      return own;
    };
    return {.width = width, .ids = part(ids, Token{0}), .logprobs = part(logprobs, vacant)};
  }

  /// Has `rest` follow the first `first` positions. Positions that were not recorded at its width are vacant.
  void continue_at(std::size_t first, const Likeliest& rest) {
    if (rest.empty()) return;
    if (width != rest.width) *this = {.width = rest.width};
    ids.resize(first * width);
    logprobs.resize(first * width, vacant);
    ids.insert(ids.end(), rest.ids.begin(), rest.ids.end());
    logprobs.insert(logprobs.end(), rest.logprobs.begin(), rest.logprobs.end());
  }

  TROUPE_FIELDS(width, ids, logprobs)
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
