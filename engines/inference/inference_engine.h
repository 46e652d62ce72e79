#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/devices/placement.h"
#include "engines/hub/model_source.h"
#include "engines/support/registry.h"
#include "engines/weights/lora_settings.h"
#include "messages/options.h"
#include "messages/sampling.h"
#include "messages/weights.h"

namespace troupe {

class TextCodec;

/// What unfinished responses do with their KV cache when new weights are installed.
enum class KvOnUpdate : std::uint8_t { keep, recompute };

/// Applies to the latest weights. Pinned weights are never quantised.
enum class Quantization : std::uint8_t { none, int8 };

struct InferenceEngineSettings {
  ModelSource model;  ///< Weights arrive as snapshots. The model's own are read only as the base of an adapter.
  std::shared_ptr<const TextCodec> text;
  Placement placement;
  std::int64_t kv_cache_bytes = 0;  ///< 0 takes a fraction of the device's memory. Pages are touched only when used.
  std::int64_t max_batch = 64;      ///< Responses decoded together.
  KvOnUpdate kv_on_update = KvOnUpdate::keep;
  Quantization quantization = Quantization::none;
  LoraSettings lora;       ///< Gives the alpha of adapters from other processes. With a rank, the base loads at once.
  std::uint64_t seed = 0;  ///< For the weights of a built-in base model.
  Options options;
  /// With two or more GPUs, the engine is tensor-parallel over them, and `placement.index` is the first.
  std::vector<std::int64_t> devices;
  /// Another role uses the same device, so the engine frees its KV cache whenever it has no work.
  bool shares_device = false;
  std::int64_t prefill_tokens = 512;  ///< The most tokens in a pass beyond one for each response.
  bool prefix_cache = true;           ///< Prompts that begin alike share their pages.
};

struct InferenceProgress {
  std::vector<SampledGroup> finished;
  std::int64_t sampled_tokens = 0;
  /// The batch was small and another role was computing on the same cores, so the engine waited a moment instead.
  bool yielded = false;
  std::map<std::uint64_t, std::string> failed;  ///< Groups that were given up, by id, with the reason.
  std::int64_t prefilled_tokens = 0;
};

/// Samples many groups at once, one forward pass at a time. Calls come from one thread at a time.
class InferenceEngine {
 public:
  virtual ~InferenceEngine() = default;

  /// Reads tensors from another process into a form that `install` and `submit` take without a copy. Unlike the other
  /// methods, it is called from a second thread while the engine samples.
  [[nodiscard]] virtual std::shared_ptr<const NamedTensors> prepare(
      const std::shared_ptr<const NamedTensors>& tensors) const;

  /// Makes `weights` the latest. Unfinished responses that are not pinned continue under them.
  virtual void install(const WeightSnapshot& weights) = 0;

  /// Queues a group, to be sampled by `pinned` throughout or else by the latest weights, which must exist.
  /// Throws InputError, and changes nothing, for a request that could never finish.
  virtual void submit(SampleRequest request, const std::optional<WeightSnapshot>& pinned) = 0;

  /// Forgets a group; an unknown id is no error.
  virtual void cancel(std::uint64_t id) = 0;

  /// What has been sampled so far of unfinished groups, for a checkpoint. Groups that are left out start again.
  [[nodiscard]] virtual std::vector<SampledGroup> partial_groups() const { return {}; }

  [[nodiscard]] virtual bool has_work() const = 0;

  /// Runs one forward pass of bounded size.
  virtual InferenceProgress step() = 0;
};

/// Built in: `paged`.
Registry<InferenceEngine, InferenceEngineSettings>& inference_engines();

/// The smallest `kv_cache_bytes` with which the paged engine can finish one response. `state_bytes` is one sequence's
/// recurrent state.
std::int64_t min_kv_cache_bytes(std::int64_t kv_bytes_per_token, std::int64_t prompt_tokens,
                                std::int64_t max_new_tokens, std::int64_t state_bytes = 0);

}  // namespace troupe
