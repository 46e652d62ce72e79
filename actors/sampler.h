#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "actors/runtime/stopwatch.h"
#include "messages/requests.h"

namespace troupe {

class InferenceEngine;

/// The generator's work: it holds groups back until their weights are installed, runs the engine, and accounts for its
/// time. Only `usage` and `activity` may be called from a second thread.
class Sampler {
 public:
  struct Refusal {
    std::uint64_t id = 0;
    std::string reason;
  };

  struct Slice {
    std::vector<SampledGroup> finished;
    std::vector<Refusal> refused;  ///< Groups that the engine could never finish.
  };

  explicit Sampler(std::shared_ptr<InferenceEngine> engine);

  void install(const WeightSnapshot& weights);
  void add(GenerateRequest request);

  /// False while every group waits for newer weights.
  [[nodiscard]] bool can_advance() const;

  /// Admits the groups that may start, and runs one step of the engine.
  Slice advance();

  [[nodiscard]] GeneratorUsage usage() const;
  [[nodiscard]] std::string activity() const;

 private:
  [[nodiscard]] bool can_admit() const;
  std::vector<Refusal> admit();
  void begin(std::string activity);
  void end(const GeneratorUsage& used);

  std::shared_ptr<InferenceEngine> engine_;
  std::optional<Version> installed_;
  std::multimap<Version, GenerateRequest> waiting_;  ///< By the version that they need.

  mutable std::mutex mutex_;  ///< Guards the rest.
  GeneratorUsage usage_;
  std::optional<Stopwatch> idle_{std::in_place};
  std::string activity_ = "idle";
};

}  // namespace troupe
