#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "engines/support/stopwatch.h"
#include "messages/requests.h"
#include "messages/supervision.h"

namespace troupe {

class InferenceEngine;

/// The generator's loop: it holds groups back until their weights are installed, runs the engine, and accounts for its
/// time. Only `usage` and `status` may be called from a second thread.
class SamplingLoop {
 public:
  struct Refusal {
    std::uint64_t id = 0;
    std::string reason;
  };

  struct Slice {
    std::vector<SampledGroup> finished;
    std::vector<Refusal> refused;  ///< Groups that the engine could never finish.
  };

  explicit SamplingLoop(std::shared_ptr<InferenceEngine> engine);

  void install(const WeightSnapshot& weights);
  void add(GenerateRequest request);

  /// Forgets every group and the installed version, for a run that has gone back to a checkpoint.
  void reset();

  /// What has been sampled of the unfinished groups, those that still wait included.
  [[nodiscard]] std::vector<SampledGroup> partial_groups() const;

  /// False while every group waits for newer weights.
  [[nodiscard]] bool can_advance() const;

  /// Admits the groups that may start, and runs one step of the engine.
  Slice advance();

  [[nodiscard]] GeneratorUsage usage() const;
  [[nodiscard]] RoleStatus status() const;

 private:
  [[nodiscard]] bool can_admit() const;
  std::vector<Refusal> admit();
  void begin(std::string activity);
  void end(const GeneratorUsage& used);
  void set_activity(std::string activity);

  std::shared_ptr<InferenceEngine> engine_;
  std::optional<Version> installed_;
  std::multimap<Version, GenerateRequest> waiting_;  ///< By the version that they need.
  std::unordered_set<std::uint64_t> admitted_;

  mutable std::mutex mutex_;  ///< Guards the members below.
  GeneratorUsage usage_;
  std::optional<Stopwatch> idle_{std::in_place};
  std::string activity_ = "idle";
  Stopwatch activity_time_;
  Stopwatch lifetime_;
  Version version_ = -1;
};

}  // namespace troupe
