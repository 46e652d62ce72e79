#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "pipelines/serve/datums.h"
#include "pipelines/serve/results.h"
#include "pipelines/serve/saved_models.h"

namespace troupe {

struct SampleOperation {
  SampleRequest request;  ///< Its draws are made only when it is sent, since they dwarf a waiting request.
  std::int32_t samples = 1;
  std::uint64_t seed = 0;
  std::int32_t max_tokens = 0;
  std::optional<std::int64_t> scored_tokens;  ///< How many of the prompt's last tokens to score, if not all.
};

/// The most memory that an operation's result can take.
std::int64_t result_bytes(const SampleOperation& operation, ModelLimits limits);

struct SamplerSettings {
  ModelLimits limits;
  std::int64_t kept = 1;    ///< Sets of weights in memory, for each model and for the checkpoints together.
  std::int64_t window = 1;  ///< Responses that the generators hold at once. The rest wait here, and can be dropped.
};

/// The sampling clients of a server. Each samples from the weights that it was made from, or fails.
class Samplers {
 public:
  Samplers(RoleClient& roles, const SavedModels& saved, SamplerSettings settings)
      : roles_(roles), saved_(saved), settings_(settings) {}

  /// From a checkpoint, or without one from the base. It replaces any sampler of that id. Throws InputError.
  void open(const std::string& id, const std::optional<std::string>& path);

  /// From weights of `model` that exist only in memory.
  void adopt(const std::string& id, const std::string& model, WeightSnapshot snapshot);

  /// These throw NotFound for an unknown id, and `sample` throws InputError for a bad request.
  [[nodiscard]] const std::optional<std::string>& path_of(const std::string& id) const { return find(id).path; }
  void sample(const std::string& id, SampleOperation operation, const OnResult& on_result);

  /// As `sample`, for a request that has its draws. The generator's answer comes back as it is, but for its kept ids.
  void generate(const std::string& id, SampleRequest request, RoleClient::Then<SampledGroup> then, OnProblem otherwise);

  /// Forgets a sampler of the base or of a checkpoint. What it has queued goes on.
  void close(const std::string& id) { samplers_.erase(id); }

  /// Frees the weights that were adopted from `model`, and fails what is queued for them.
  void end_model(const std::string& model, const Problem& reason);
  /// Fails what the session has queued, and frees the weights that only it can use.
  void end_session(const std::string& session, const Problem& reason);
  void lose_weights(const Problem& reason);

 private:
  struct Weights {
    std::string owner;  ///< A model; empty for the base and checkpoints, which can be loaded again.
    std::optional<SavedEntry> saved;
    std::optional<WeightSnapshot> snapshot;
    Problem why_gone;
    bool loading = false;
    std::int64_t users = 0;
    std::uint64_t last_use = 0;
  };

  struct Sampler {
    std::optional<std::string> path;
    std::shared_ptr<Weights> weights;
  };

  struct Job {
    std::string session;
    std::shared_ptr<Weights> weights;
    SampleOperation operation;
    RoleClient::Then<SampledGroup> then;
    OnProblem otherwise;
  };

  [[nodiscard]] const Sampler& find(const std::string& id) const;
  void enqueue(const std::string& id, SampleOperation operation, RoleClient::Then<SampledGroup> then,
               OnProblem otherwise);
  void dispatch();
  void send(Job job);
  void load(const std::shared_ptr<Weights>& weights);
  void hold(const std::shared_ptr<Weights>& weights, WeightSnapshot snapshot);
  void evict(const std::string& owner);
  void release(const std::function<bool(const Weights&)>& which, const Problem& reason);
  void fail_queued(const std::function<bool(const Job&)>& which, const Problem& problem);

  RoleClient& roles_;
  const SavedModels& saved_;
  SamplerSettings settings_;
  std::map<std::string, Sampler> samplers_;
  std::map<std::string, std::shared_ptr<Weights>> loadable_;  ///< So that clients of one checkpoint share batches.
  std::vector<std::shared_ptr<Weights>> held_;
  std::deque<Job> queue_;
  std::int64_t in_flight_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe
