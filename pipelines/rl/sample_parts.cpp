#include "pipelines/rl/sample_parts.h"

#include <algorithm>
#include <map>
#include <utility>

namespace troupe {

KeptTokens SamplePart::of(const KeptTokens& kept) const {
  if (kept.empty() || size == kept.ends.size()) return kept;
  KeptTokens own;
  for (std::size_t at = first; at < first + size; ++at) own.append(kept.at(at));
  return own;
}

std::vector<SamplePart> parts_of(std::span<const TrainedSample> samples) {
  std::vector<SamplePart> parts;
  std::multimap<std::vector<Token>, SamplePart> branches;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    const TrainedSample& sample = samples[index];
    if (sample.branches.empty()) {
      parts.push_back({.sample = index,
                       .prompt = &sample.prompt_ids,
                       .routing = &sample.response.routing,
                       .size = sample.response.tokens.size()});
    }
    std::size_t first = 0;
    for (const Branch& branch : sample.branches) {
      const SamplePart part{.sample = index,
                            .prompt = &branch.prompt_ids,
                            .routing = &branch.routing,
                            .first = first,
                            .size = static_cast<std::size_t>(branch.tokens)};
      std::vector<Token> ids = branch.prompt_ids;
      std::ranges::copy(part.of(sample.response.tokens), std::back_inserter(ids));
      branches.emplace(std::move(ids), part);
      first += part.size;
    }
    if (index + 1 < samples.size() && samples[index + 1].group == sample.group) continue;
    for (const auto& [ids, part] : branches) parts.push_back(part);
    branches.clear();
  }
  return parts;
}

TrainingBatch sequences_of(std::span<const TrainedSample> samples, std::span<const SamplePart> parts, Reading reading) {
  TrainingBatch batch{.temperature = reading.temperature > 0.0 ? reading.temperature : 1.0};
  std::int64_t last_group = 0;
  for (const SamplePart& part : parts) {
    const TrainedSample& sample = samples[part.sample];
    const std::int64_t prompt = std::ssize(*part.prompt);
    const auto routing_of = [&](std::int64_t first, std::int64_t tokens) {
      return reading.routing ? part.routing->slice(first, tokens) : Routing{};
    };
    // An environment may open each episode in its own way.
    if (std::exchange(last_group, sample.group) != sample.group || batch.groups.empty() ||
        *part.prompt != batch.groups.back().prompt) {
      batch.groups.push_back({.prompt = *part.prompt, .routing = routing_of(0, prompt)});
    }
    batch.groups.back().responses.push_back({.tokens = part.of(sample.response.tokens),
                                             .kept = reading.kept ? part.of(sample.response.kept) : KeptTokens{},
                                             .routing = routing_of(prompt, static_cast<std::int64_t>(part.size))});
  }
  return batch;
}

}  // namespace troupe
