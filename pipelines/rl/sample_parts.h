#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "pipelines/driver/trained_sample.h"

namespace troupe {

/// One sequence for a trainer: a whole sample, or a branch of an agent's episode.
struct SamplePart {
  std::size_t sample = 0;  ///< Its index in the samples that it was made from.
  const std::vector<Token>* prompt = nullptr;
  const Routing* routing = nullptr;  ///< Of its prompt and its tokens.
  std::size_t first = 0;             ///< Its tokens among the sample's.
  std::size_t size = 0;

  /// Its share of one of the sample's per-token lists. An empty list stays empty.
  template <class T>
  [[nodiscard]] std::vector<T> of(const std::vector<T>& list) const {
    if (list.empty()) return {};
    const std::span<const T> own = std::span(list).subspan(first, size);
    return {own.begin(), own.end()};
  }

  [[nodiscard]] KeptTokens of(const KeptTokens& kept) const;
};

/// The samples' parts, in the order in which they are sent. A group's branches are sorted by their tokens, since a
/// trainer shares a sequence's prefix with the one before it.
std::vector<SamplePart> parts_of(std::span<const TrainedSample> samples);

}  // namespace troupe
