#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "messages/training.h"
#include "pipelines/driver/trained_sample.h"

namespace troupe {

/// One sequence for a trainer: a whole sample, or a branch of an agent's episode.
struct SamplePart {
  std::size_t sample = 0;  ///< Its index in the samples that it was made from.
  const std::vector<Token>* prompt = nullptr;
  const Routing* routing = nullptr;  ///< Of its prompt and its tokens.
  std::size_t first = 0;             ///< Its tokens among the sample's.
  std::size_t size = 0;

  /// Its share of a list that has `width` entries for each of the sample's tokens. An empty list stays empty.
  template <class T>
  [[nodiscard]] std::vector<T> of(const std::vector<T>& list, std::size_t width = 1) const {
    if (list.empty()) return {};
    const std::span<const T> own = std::span(list).subspan(first * width, size * width);
    return {own.begin(), own.end()};
  }

  [[nodiscard]] KeptTokens of(const KeptTokens& kept) const;
};

/// The samples' parts, in the order in which they are sent. A group's branches are sorted by their tokens, since a
/// trainer shares a sequence's prefix with the one before it.
std::vector<SamplePart> parts_of(std::span<const TrainedSample> samples);

/// How a model is to read what was sampled.
struct Reading {
  double temperature = 1.0;  ///< The sampler's.
  bool kept = false;         ///< Over the ids that top-k and top-p kept.
  bool routing = false;      ///< With the sampler's experts.
};

/// A response for each part, without weights or columns. Neighbours of one group share their prompt.
TrainingBatch sequences_of(std::span<const TrainedSample> samples, std::span<const SamplePart> parts, Reading reading);

}  // namespace troupe
