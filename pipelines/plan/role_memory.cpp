#include "pipelines/plan/role_memory.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "engines/model/families/families.h"
#include "engines/model/layout.h"
#include "engines/ops/common/shapes.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/training/head_chunks.h"
#include "pipelines/config/placement.h"
#include "pipelines/config/sources.h"
#include "pipelines/plan/trained_bytes.h"

namespace troupe {
namespace {

constexpr std::int64_t fp32 = 4;
/// ATen's softmax, entropy and their gradients each take a chunk's worth, where Troupe's kernels work in place.
constexpr std::int64_t reference_logit_copies = 6;
/// A generator's gathered keys and sorted logits, where it cannot use paged attention or the fused sampler.
constexpr std::int64_t generator_scratch_bytes = std::int64_t{1} << 30;
constexpr std::int64_t communicator_bytes = std::int64_t{256} << 20;
constexpr std::size_t measured_prompts = 1000;
/// FSDP holds two all-gathered layers: the one that computes, and the one that is prefetched.
constexpr std::int64_t gathered_layers = 2;

/// The bytes of each parameter of a model that does not train.
std::int64_t frozen_bytes(const ModelSource& source, const Hardware& hardware) {
  const bool as_saved = hardware.has_cpu_kernels() && read_architecture(source).stored_in_16_bits;
  return as_saved ? 2 : hardware.value_bytes();
}

std::int64_t reward_bytes(const RewardSettings& reward, const Hardware& hardware) {
  std::int64_t bytes = 0;
  for (const RewardSettings& part : reward.parts) bytes += reward_bytes(part, hardware);
  if (!reward.parts.empty() || reward.kind != "model") return bytes;
  ModelSource source = open_model(reward.path, WeightAccess::if_present);
  source.weight_files.clear();
  return frozen_bytes(source, hardware) * inspect_model(source, Head::value).parameters;
}

struct Parameters {
  std::int64_t all = 0;
  std::int64_t in_use = 0;  ///< The most that a pass needs at once: the embedding, the head and a few layers.
};

Parameters count_parameters(const ModelLayout& layout) {
  Parameters count;
  std::int64_t outer = 0;
  for (const TensorSlot& slot : layout.slots()) {
    const auto size = std::accumulate(slot.shape.begin(), slot.shape.end(), std::int64_t{1}, std::multiplies());
    count.all += size;
    if (slot.module == layout.tokens || slot.module == layout.head) outer += size;
  }
  count.in_use = std::min(count.all, outer + gathered_layers * (count.all - outer) / std::ssize(layout.layers));
  return count;
}

/// The most that any block needs for a token only while it computes.
std::int64_t passing_activations(const Architecture& shape, ComputeForm form) {
  std::int64_t most = 0;
  for (const Layer& layer : shape.layers) {
    most = std::max(
        {most, layer.mixer.block->passing_activations(form), layer.feed_forward.block->passing_activations(form)});
  }
  return most;
}

class Estimator {
 public:
  Estimator(const RunPlan& plan, const Hardware& hardware)
      : plan_(plan), config_(plan.config), rollout_(plan.config.rl.rollout), hardware_(hardware) {
    const std::int64_t context = plan.policy.summary.context_length;
    if (serves()) {
      prompt_ = std::min(context, config_.policy.micro_batch_tokens.value) / 2;
      response_ = prompt_;
    } else if (plan.sft.train) {
      prompt_ = static_cast<std::int64_t>(plan.train_summary().longest);
      if (trains_on_pairs(config_.kind)) prompt_ *= 2;  // A pair is never split.
    } else {
      const PromptSource& prompts = *plan.data.train;
      for (std::size_t i = 0; i < prompts.size(); i += 1 + prompts.size() / measured_prompts) {
        prompt_ = std::max(prompt_, static_cast<std::int64_t>(prompts.at(i).tokens.size()));
      }
      response_ = std::min<std::int64_t>(rollout_.max_new_tokens, context - prompt_);
    }
  }

  [[nodiscard]] std::map<std::string, RoleMemory> roles() const {
    std::map<std::string, RoleMemory> roles = {{"policy", trainer(plan_.policy, config_.head(), config_.policy)},
                                               {"generator", generator()},
                                               {"reward", {}},
                                               {"broadcaster", {}},
                                               {"controller", {}}};
    if (plan_.critic) roles["critic"] = trainer(*plan_.critic, Head::value, config_.critic);
    if (plan_.teacher) roles["teacher"] = teacher(*plan_.teacher);
    if (worker_count(config_, "reward") > 0) {
      roles["reward"].device.weights = reward_bytes(whole_reward(config_), hardware_);
    }
    // The controller writes a checkpoint a tensor at a time.
    if (!one_process())
      roles["controller"].host.copies = std::min(trained(plan_.policy, config_.head()), 2 * embedding());
    return roles;
  }

 private:
  [[nodiscard]] bool one_process() const { return config_.cluster.launcher == LauncherKind::in_process; }
  [[nodiscard]] bool serves() const { return config_.kind == RunKind::serve; }
  [[nodiscard]] bool adapts() const { return config_.lora.rank > 0; }

  /// What a server's clients will train is not known.
  [[nodiscard]] std::int64_t trained(const OpenModel& model, Head head) const {
    return serves() ? 0 : trained_bytes(model, head, config_.lora);
  }

  [[nodiscard]] std::int64_t embedding() const {
    const Architecture shape = read_architecture(plan_.policy.source);
    return fp32 * shape.vocabulary * shape.hidden_size;
  }

  [[nodiscard]] RoleMemory trainer(const OpenModel& model, Head head, const TrainerConfig& settings) const {
    const ModelLayout layout(read_architecture(model.source), head);
    const Parameters parameters = count_parameters(layout);
    const std::int64_t tp_size = settings.tensor_parallel;
    const bool sharded = settings.engine == sharded_engine && settings.workers > tp_size;
    const std::int64_t pieces = sharded ? settings.workers : tp_size;
    const std::int64_t frozen = frozen_bytes(model.source, hardware_) * parameters.all / pieces;
    const std::int64_t own = adapts() ? trained(model, head) / tp_size : fp32 * parameters.all / pieces;

    RoleMemory memory{.device = {.weights = own, .gradients = own}};
    MemoryEstimate& device = memory.device;
    if (adapts()) {
      memory.base = pieces == 1 ? model.source.name : fmt::format("{} in {} pieces", model.source.name, pieces);
      memory.base_bytes = frozen;
    }
    if (head == Head::policy && plan_.reference) {
      device.reference =
          frozen_bytes(plan_.reference->source, hardware_) * plan_.reference->summary.parameters / pieces;
    } else if (head == Head::policy && config_.has_reference() && !adapts()) {
      device.reference = frozen;
    }
    if (sharded) {
      device.weights += hardware_.activation_bytes() * parameters.in_use / tp_size;
    } else if (!adapts() && hardware_.value_bytes() != fp32) {
      device.weights += hardware_.value_bytes() * parameters.all / tp_size;
    }
    if (sharded && !adapts()) device.gradients += fp32 * parameters.in_use / tp_size;
    device.activations = activations(layout.architecture, settings);
    if (hardware_.on_gpu()) {
      // Once the activations are gone, AdamW makes a scaled copy of each gradient in turn.
      device.activations = std::max(device.activations, std::min(own, embedding() / pieces));
      const std::int64_t subgroups = tp_size > 1 && settings.workers > tp_size ? 2 : 0;
      const std::int64_t links = head == Head::policy && !one_process() ? worker_count(config_, "generator") : 0;
      device.program = communicator_bytes * (subgroups + links);
    }

    (settings.offload == Offload::none ? device : memory.host).moments = 2 * own;
    // Without FSDP, a checkpoint reads only the first tensor-parallel group. A host's total needs the mean over the
    // ranks, and a GPU the maximum.
    const std::int64_t saved = sharded && !adapts() ? own : own * tp_size / settings.workers;
    memory.host.copies = 2 * saved;
    if (settings.offload == Offload::all && hardware_.on_gpu()) {
      memory.host.weights = own;
      memory.host.copies += saved;
      device.released = 2 * own + device.activations;
    } else {
      device.copies = hardware_.on_gpu() ? own : saved;
    }
    // Weights and moments pass through the host when a run resumes.
    if (hardware_.on_gpu()) {
      memory.host.copies = std::max(memory.host.copies, 3 * own - memory.host.weights - memory.host.moments);
    }
    return memory;
  }

  /// A forward pass keeps no more than one that recomputes its activations.
  [[nodiscard]] RoleMemory teacher(const OpenModel& model) const {
    TrainerConfig settings = config_.teacher;
    settings.recompute_activations = true;
    const ModelLayout layout(read_architecture(model.source), Head::policy);
    const Parameters parameters = count_parameters(layout);
    const std::int64_t tp_size = settings.tensor_parallel;
    const bool sharded = settings.engine == sharded_engine && settings.workers > tp_size;
    const std::int64_t held =
        sharded ? parameters.all / settings.workers + parameters.in_use / tp_size : parameters.all / tp_size;
    return {.device = {.weights = frozen_bytes(model.source, hardware_) * held,
                       .activations = activations(layout.architecture, settings)}};
  }

  [[nodiscard]] std::int64_t activations(const Architecture& shape, const TrainerConfig& settings) const {
    // What the backward pass keeps of each token in each layer.
    const ComputeForm form{.cpu_kernels = !hardware_.on_gpu() && hardware_.activation_bytes() == fp32,
                           .value_bytes = hardware_.activation_bytes(),
                           .tp_size = settings.tensor_parallel};
    const std::int64_t stream = 2 * shape.hidden_size;
    std::int64_t all_layers = 0;
    std::int64_t largest_layer = 0;
    for (const Layer& layer : shape.layers) {
      const std::int64_t own =
          stream + layer.mixer.block->kept_activations(form) + layer.feed_forward.block->kept_activations(form);
      all_layers += own;
      largest_layer = std::max(largest_layer, own);
    }
    const std::int64_t kept =
        passing_activations(shape, form) +
        (settings.recompute_activations ? std::ssize(shape.layers) * stream + largest_layer : all_layers);

    const std::int64_t group = std::max<std::int64_t>(prompt_ + rollout_.samples_per_prompt * response_, 1);
    const std::int64_t per_step = plan_.sft.train ? config_.supervised().batch_size : rollout_.prompts_per_step;
    const std::int64_t groups = std::clamp<std::int64_t>(settings.micro_batch_tokens.value / group, 1, per_step);
    const std::int64_t tokens =
        std::max(std::min(settings.micro_batch_tokens.value, groups * group), prompt_ + response_);
    const std::int64_t logits =
        std::min(hardware_.on_gpu() ? gpu_chunk_logits : cpu_chunk_logits, tokens * shape.vocabulary);
    std::int64_t attending = 0;
    for (const KvSpec& layer : shape.kv_specs()) {
      if (!form.cpu_kernels) attending = std::max(attending, attending_keys(layer.shape, tokens, per_step));
    }
    attending += masked_scores(shape, tokens, settings.recompute_activations);
    return hardware_.activation_bytes() * (tokens * kept + attending) / settings.tensor_parallel +
           fp32 * logits * (form.cpu_kernels ? 1 : reference_logit_copies);
  }

  /// A GPU keeps the whole matrix of scores in each layer that no fused operator can train.
  [[nodiscard]] std::int64_t masked_scores(const Architecture& shape, std::int64_t tokens, bool recomputes) const {
    const std::int64_t length = prompt_ + response_;
    std::int64_t scores = 0;
    for (const auto& [heads, window] : shape.kv_specs()) {
      const bool fused = suits_flash_attention(hardware_.value_bytes(), heads.head_dim) ||
                         (suits_fused_attention(heads.head_dim) && (window == 0 || window >= length));
      const std::int64_t own = fused || !hardware_.on_gpu() ? 0 : heads.heads * tokens * length;
      scores = recomputes ? std::max(scores, own) : scores + own;
    }
    return scores;
  }

  /// One layer's values for a prefill, and a batch's logits.
  [[nodiscard]] std::int64_t generator_activations(std::int64_t rows) const {
    const Architecture shape = read_architecture(plan_.policy.source);
    const ComputeForm form{.value_bytes = hardware_.value_bytes(), .tp_size = config_.generator.tensor_parallel};
    std::int64_t widest = 0;
    for (const Layer& layer : shape.layers) {
      widest = std::max(
          {widest, layer.mixer.block->kept_activations(form), layer.feed_forward.block->kept_activations(form)});
    }
    widest += passing_activations(shape, form);
    const std::int64_t tokens = config_.generator.prefill_tokens.value + rows;
    return generator_scratch_bytes +
           hardware_.value_bytes() * (tokens * (widest / config_.generator.tensor_parallel + 4 * shape.hidden_size) +
                                      rows * shape.vocabulary);
  }

  /// The gathered keys and values of the current layer, with their gradients, when responses are so short that prompts
  /// fill a micro-batch.
  [[nodiscard]] std::int64_t attending_keys(const HeadShape& heads, std::int64_t tokens, std::int64_t groups) const {
    const std::int64_t responses = plan_.sft.train ? 1 : rollout_.samples_per_prompt;
    const std::int64_t rows = tokens + responses * std::min(tokens, groups * prompt_);
    return rows * 2 * (2 * heads.heads + 3 * heads.kv_heads) * heads.head_dim;
  }

  [[nodiscard]] RoleMemory generator() const {
    const GeneratorConfig& settings = config_.generator;
    const std::int64_t tp_size = settings.tensor_parallel;
    const auto on_each_device = [&](std::int64_t in_fp32) {
      return in_fp32 / fp32 * hardware_.value_bytes() / tp_size;
    };
    const std::int64_t version = on_each_device(trained(plan_.policy, Head::policy));

    RoleMemory memory;
    MemoryEstimate& device = memory.device;
    if (adapts()) {
      memory.base = tp_size == 1 ? plan_.policy.source.name : "of a generator";
      memory.base_bytes = frozen_bytes(plan_.policy.source, hardware_) * plan_.policy.summary.parameters / tp_size;
    }
    const bool uses_trainers_weights =
        one_process() && tp_size == 1 && !config_.rl.shares_device && hardware_.value_bytes() == fp32;
    if (!uses_trainers_weights) device.weights = device.copies = version;
    if (settings.quantization == Quantization::int8) device.weights += plan_.policy.summary.parameters / tp_size;
    if (!plan_.data.eval.empty()) device.copies += version;

    const std::int64_t per_token = on_each_device(plan_.policy.summary.kv_bytes_per_token);
    const std::int64_t state = plan_.policy.summary.state_bytes / tp_size;
    const std::int64_t samples = rollout_.samples_per_prompt;
    const std::int64_t in_flight = rollout_.prompts_per_step * samples * (rollout_.max_staleness + 1);
    const std::int64_t rows = serves() ? settings.max_batch.value : std::min(settings.max_batch.value, in_flight);
    if (hardware_.on_gpu() && worker_count(config_, "generator") > 0) device.activations = generator_activations(rows);
    memory.least_kv_cache = least_kv_cache(per_token, state);
    // On a CPU, pages and states are touched only when they are used.
    const std::int64_t prompts = (rows + samples - 1) / samples;
    device.kv_cache = hardware_.on_gpu()
                          ? rows * (least_kv_cache(per_token, 0) + 2 * state)
                          : per_token * (rows * response_ + prompts * prompt_) + (rows + prompts) * state;
    device.kv_cache = std::max(device.kv_cache, hardware_.on_gpu() ? memory.least_kv_cache : 0);
    return memory;
  }

  [[nodiscard]] std::int64_t least_kv_cache(std::int64_t per_token, std::int64_t state) const {
    const std::int64_t context = plan_.policy.summary.context_length;
    if (serves()) return min_kv_cache_bytes(per_token, context / 2, context / 2 + 1, state);
    return min_kv_cache_bytes(per_token, plan_.longest_prompt(),
                              std::min<std::int64_t>(rollout_.max_new_tokens, context), state);
  }

  const RunPlan& plan_;
  const Config& config_;
  const RolloutSettings& rollout_;
  Hardware hardware_;
  std::int64_t prompt_ = 0;
  std::int64_t response_ = 0;
};

}  // namespace

MemoryEstimate& MemoryEstimate::operator+=(const MemoryEstimate& other) {
  weights += other.weights;
  gradients += other.gradients;
  moments += other.moments;
  reference += other.reference;
  copies += other.copies;
  activations += other.activations;
  kv_cache += other.kv_cache;
  program += other.program;
  released += other.released;
  return *this;
}

std::map<std::string, RoleMemory> estimate_roles(const RunPlan& plan, const Hardware& hardware) {
  return Estimator(plan, hardware).roles();
}

}  // namespace troupe
