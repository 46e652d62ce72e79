#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

/// How many of the sampler's likeliest ids `stable_reinforce` centres scores over.
inline constexpr std::int32_t recorded_ids = 8;

/// What `record_stability_info` keeps of a sampled sequence.
struct SampleRecord {
  std::vector<Token> tokens;
  Likeliest likeliest;
};

/// The records, by sequence id. Beyond its budget it forgets the least recently used. A `step` counts the optimiser
/// steps of the session that sampled the sequence.
class SampleRecords {
 public:
  explicit SampleRecords(std::int64_t most_bytes) : most_bytes_(most_bytes) {}

  void add(const std::string& id, SampleRecord record, std::int64_t step);
  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<const SampleRecord> use(const std::string& id, std::int64_t step);
  void forget_unused_since(const std::string& session, std::int64_t step);

 private:
  struct Kept {
    std::string id;
    std::shared_ptr<const SampleRecord> record;
    std::int64_t step = 0;

    [[nodiscard]] std::int64_t bytes() const;
  };
  using Place = std::list<Kept>::iterator;

  Place forget(Place place);

  std::int64_t most_bytes_;
  std::int64_t bytes_ = 0;
  std::list<Kept> kept_;  ///< The least recently used first.
  std::unordered_map<std::string, Place> by_id_;
};

}  // namespace troupe
