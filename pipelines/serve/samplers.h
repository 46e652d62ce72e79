#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/serve/base_models.h"
#include "pipelines/serve/sample_operation.h"
#include "pipelines/serve/saved_models.h"

namespace troupe {

class FrozenGenerator;
class ServerRun;

/// The sampling clients of a server. Each samples from the weights that it was made from, or fails; an inflight client
/// takes its model's newer ones.
class Samplers {
 public:
  struct Source {
    const BaseModel* base = nullptr;
    std::optional<std::string> path;  ///< Of a checkpoint.
  };

  Samplers(RoleClient& roles, const ServerRun& run);
  ~Samplers();
  Samplers(const Samplers&) = delete;
  Samplers& operator=(const Samplers&) = delete;

  /// It replaces any sampler of that id. Throws InputError.
  void open(const std::string& id, const Source& source);

  /// These make a sampler from weights that no checkpoint has, and return its id. The second also moves the model's
  /// earlier inflight samplers to those weights.
  std::string adopt(const ModelInfo& model, std::int64_t number, WeightSnapshot snapshot);
  std::string update_inflight(const ModelInfo& model, std::int64_t number, WeightSnapshot snapshot);

  /// Delays `job`, which makes a snapshot, while evicted ones queue for the disk.
  void when_disk_keeps_up(std::function<void()> job);

  /// These throw NotFound for an unknown id, and `sample` throws InputError for a bad request.
  [[nodiscard]] const Source& source_of(const std::string& id) const { return find(id).source; }
  void sample(const std::string& id, const std::string& request, SampleOperation operation, const OnResult& on_result);

  /// As `sample`, for a request that has its draws. The generator's answer comes back as it is, but for its kept ids.
  void generate(const std::string& id, SampleRequest request, RoleClient::Then<SampledGroup> then, OnProblem otherwise);

  /// Null if the sequence was not recorded, or has been forgotten.
  [[nodiscard]] std::shared_ptr<const SampleRecord> record_of(const std::string& sequence);

  /// Forgets a sampler of the base or of a checkpoint. What it has queued goes on.
  void close(const std::string& id) { samplers_.erase(id); }

  /// Counts an optimiser step, and forgets what the session has left unused for too many.
  void note_step(const std::string& session);

  /// Frees the weights that were adopted from `model`, and fails what is queued for them.
  void end_model(const std::string& model, const Problem& reason);
  /// Fails what the session has queued, and frees what only it can use.
  void end_session(const std::string& session, const Problem& reason);
  void lose_weights(const Problem& reason);

 private:
  struct Weights {
    std::string id;   ///< Of the sampler, for adopted weights.
    ModelInfo owner;  ///< Its id is empty for a base or a checkpoint.
    bool inflight = false;
    FrozenGenerator* generator = nullptr;  ///< For a further base, which needs no snapshot.
    std::optional<SavedEntry> saved;       ///< A checkpoint, or the copy of adopted weights that were evicted.
    std::optional<WeightSnapshot> snapshot;
    std::optional<Problem> gone;
    bool loading = false;
    bool writing = false;
    std::int64_t disk_bytes = 0;
    std::int64_t users = 0;
    std::uint64_t last_use = 0;
    std::int64_t last_step = 0;  ///< Its owner's session had taken so many when it was last used.

    [[nodiscard]] bool is_adopted() const { return !owner.id.empty(); }
  };
  using WeightsPtr = std::shared_ptr<Weights>;

  struct Sampler {
    Source source;
    WeightsPtr weights;
  };

  struct Job {
    std::string session;
    WeightsPtr weights;
    SampleOperation operation;
    RoleClient::Then<SampledGroup> then;
    OnProblem otherwise;
  };

  [[nodiscard]] const Sampler& find(const std::string& id) const;
  [[nodiscard]] std::int64_t steps_of(const std::string& id) const;
  void enqueue(const std::string& id, SampleOperation operation, RoleClient::Then<SampledGroup> then,
               OnProblem otherwise);
  void dispatch();
  void send(Job job);
  void fail_queued(const std::function<bool(const Job&)>& which, const Problem& problem);

  // In sampler_weights.cpp.
  void touch(Weights& weights);
  void load(const WeightsPtr& weights);
  void hold(const WeightsPtr& weights, WeightSnapshot snapshot);
  void evict(const std::string& owner);
  void write(const WeightsPtr& weights);
  void fit_disk_budget();
  [[nodiscard]] double disk_budget() const;
  void forget(const WeightsPtr& weights);
  void remove_copy(Weights& weights);
  void release(const std::function<bool(const Weights&)>& which, const Problem& reason);

  RoleClient& roles_;
  const Config& config_;
  const BaseModel& base_;
  const SavedModels& saved_;
  std::filesystem::path evicted_folder_;
  SavedModels evicted_;
  SampleRecords records_;
  std::map<std::string, Sampler> samplers_;
  std::map<std::string, WeightsPtr> loadable_;  ///< So that clients of one checkpoint share batches.
  std::vector<WeightsPtr> held_;                ///< In memory.
  std::vector<WeightsPtr> on_disk_;
  std::map<std::string, std::int64_t> copy_bytes_;  ///< The size of a model's snapshots on disk, once one is known.
  std::int64_t writes_ = 0;
  std::deque<std::function<void()>> awaiting_disk_;
  std::map<std::string, std::int64_t> steps_;  ///< By session.
  std::deque<Job> queue_;
  std::int64_t in_flight_ = 0;
  std::uint64_t uses_ = 0;
  std::vector<std::unique_ptr<FrozenGenerator>> generators_;
};

}  // namespace troupe
