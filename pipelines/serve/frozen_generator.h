#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "actors/runtime/worker.h"
#include "engines/inference/sampling_loop.h"
#include "pipelines/plan/run_plan.h"
#include "pipelines/serve/role_client.h"

namespace troupe {

/// Samples from a model that never changes, on a thread of the server's own process. It loads the model when it is
/// first asked.
class FrozenGenerator {
 public:
  /// The arguments must outlive it. Answers go through `roles` to the server's thread.
  FrozenGenerator(const Config& config, const OpenModel& model, const RoleClient& roles)
      : config_(config), model_(model), roles_(roles) {}

  void generate(SampleRequest request, RoleClient::Then<SampledGroup> then, OnProblem otherwise);

 private:
  struct Caller {
    RoleClient::Then<SampledGroup> then;
    OnProblem otherwise;
  };

  /// These run on the worker's thread.
  void work(const Worker::Job& job);
  SamplingLoop& loop();
  void advance();
  void refuse(std::uint64_t id, const std::string& reason);

  const Config& config_;
  const OpenModel& model_;
  const RoleClient& roles_;
  std::unique_ptr<SamplingLoop> loop_;
  WeightSnapshot weights_;
  std::map<std::uint64_t, Caller> callers_;
  std::uint64_t calls_ = 0;
  bool step_queued_ = false;
  Worker worker_{[] {}};  ///< Last, so that its thread ends first.
};

}  // namespace troupe
