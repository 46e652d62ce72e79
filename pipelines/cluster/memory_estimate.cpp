#include "pipelines/cluster/memory_estimate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "engines/model/architecture.h"
#include "engines/support/memory.h"
#include "pipelines/cluster/placement.h"
#include "pipelines/cluster/slurm.h"
#include "pipelines/trained_bytes.h"

namespace troupe {
namespace {

constexpr std::int64_t fp32 = 4;
constexpr std::int64_t program_bytes = std::int64_t{256} << 20;
constexpr std::int64_t logit_bytes = std::int64_t{128} << 20;
constexpr std::size_t measured_prompts = 1000;

double in_gib(std::int64_t bytes) {
  return static_cast<double>(bytes) / bytes_per_gib;
}

std::int64_t reward_model_bytes(const RewardSettings& reward) {
  std::int64_t bytes = 0;
  for (const RewardSettings& part : reward.parts) bytes += reward_model_bytes(part);
  if (!reward.parts.empty() || reward.kind != "model") return bytes;
  ModelSource source = open_model(reward.path, WeightAccess::if_present);
  source.weight_files.clear();
  return fp32 * inspect_model(source, Head::value).parameters;
}

class Estimator {
 public:
  explicit Estimator(const RunPlan& plan)
      : plan_(plan),
        config_(plan.config),
        rollout_(plan.config.rl.rollout),
        weights_(fp32 * plan.policy.summary.parameters),
        trained_(trained_bytes(plan.policy, Head::policy, plan.config.lora)),
        reward_weights_(reward_model_bytes(plan.config.reward)) {
    if (plan.sft.train) {
      prompt_ = static_cast<std::int64_t>(plan.data_summaries.at("data.train").longest);
      return;
    }
    const PromptSource& prompts = *plan.data.train;
    for (std::size_t i = 0; i < prompts.size(); i += 1 + prompts.size() / measured_prompts) {
      prompt_ = std::max(prompt_, static_cast<std::int64_t>(prompts.at(i).tokens.size()));
    }
    response_ = std::min<std::int64_t>(rollout_.max_new_tokens, plan.policy.summary.context_length - prompt_);
  }

  [[nodiscard]] MemoryEstimate of(const NodePlan& process) const {
    MemoryEstimate memory{.program = program_bytes};
    for (const Seat& seat : process.seats) {
      if (seat.role == "policy") add_trainer(plan_.policy, trained_, config_.policy, memory);
      if (seat.role == "policy" && config_.rl.algorithm.kl.coef > 0.0 && !adapts()) memory.reference += weights_;
      if (seat.role == "critic")
        add_trainer(*plan_.critic, trained_bytes(*plan_.critic, Head::value, config_.lora), config_.critic, memory);
      if (seat.role == "generator") add_generator(process.nodes_on_host, memory);
      if (seat.role == "reward") memory.weights += reward_weights_;
      if (seat.role == "broadcaster" && !one_process()) memory.copies += 2 * trained_;
      if (seat.role == "controller" && !one_process()) memory.copies += trained_;
    }
    if (adapts()) memory.weights += base_bytes(process);
    return memory;
  }

 private:
  [[nodiscard]] bool one_process() const { return config_.cluster.launcher == LauncherKind::in_process; }

  [[nodiscard]] bool adapts() const { return config_.lora.rank > 0; }

  /// The roles of a process share each frozen model.
  [[nodiscard]] std::int64_t base_bytes(const NodePlan& process) const {
    std::map<std::string, std::int64_t> bases;
    for (const Seat& seat : process.seats) {
      if (seat.role == "policy" || seat.role == "generator") bases[plan_.policy.source.name] = weights_;
      if (seat.role == "critic") bases.emplace(plan_.critic->source.name, fp32 * plan_.critic->summary.parameters);
    }
    std::int64_t bytes = 0;
    for (const auto& [name, size] : bases) bytes += size;
    return bytes;
  }

  void add_trainer(const OpenModel& model, std::int64_t weights, const TrainerConfig& trainer,
                   MemoryEstimate& memory) const {
    memory.weights += weights;
    memory.gradients += weights;
    memory.moments += 2 * weights;
    memory.copies += 3 * weights / trainer.workers;

    // What the backward pass keeps of each token in each layer.
    const Architecture shape = read_architecture(model.source);
    const std::int64_t stream = 2 * shape.width;
    const std::int64_t layer = stream + shape.attention.qkv_width() + shape.attention.query_width() +
                               (shape.activation == Activation::gated_silu ? 2 : 1) * shape.mlp_width;
    const std::int64_t kept = trainer.recompute_activations ? shape.layers * stream + layer : shape.layers * layer;
    const std::int64_t group = prompt_ + rollout_.samples_per_prompt * response_;
    const std::int64_t per_step = plan_.sft.train ? config_.sft.batch_size : rollout_.prompts_per_step;
    const std::int64_t groups = std::clamp<std::int64_t>(trainer.micro_batch_tokens / group, 1, per_step);
    const std::int64_t tokens = std::max(std::min(trainer.micro_batch_tokens, groups * group), prompt_ + response_);
    memory.activations += fp32 * tokens * kept + std::min(logit_bytes, fp32 * tokens * shape.vocabulary);
  }

  void add_generator(std::int64_t nodes_on_host, MemoryEstimate& memory) const {
    const GeneratorConfig& generator = config_.generator;
    if (!one_process()) {
      memory.weights += trained_;
      memory.copies += trained_;
    }
    if (generator.quantization == Quantization::int8) memory.weights += weights_ / fp32;
    if (!plan_.data.eval.empty()) memory.copies += trained_;

    // Pages are touched only when they are used.
    const std::int64_t samples = rollout_.samples_per_prompt;
    const std::int64_t rows =
        std::min(generator.max_batch, rollout_.prompts_per_step * samples * (rollout_.max_staleness + 1));
    const std::int64_t tokens = rows * response_ + (rows + samples - 1) / samples * prompt_;
    const std::int64_t budget =
        generator.kv_cache_gb ? generator.kv_cache_bytes() : available_memory_bytes() / 4 / nodes_on_host;
    memory.kv_cache += std::min(budget, tokens * plan_.policy.summary.kv_bytes_per_token);
  }

  const RunPlan& plan_;
  const Config& config_;
  const RolloutSettings& rollout_;
  std::int64_t weights_;
  std::int64_t trained_;
  std::int64_t reward_weights_;
  std::int64_t prompt_ = 0;
  std::int64_t response_ = 0;
};

bool is_this_host(const std::string& host) {
  return host.empty() || (host == "#0" && on_first_allocated_host());
}

std::string describe_host(const std::string& host) {
  return host.empty() ? "this host" : host;
}

std::string describe_seats(const NodePlan& process) {
  std::vector<std::string> seats;
  seats.reserve(process.seats.size());
  for (const Seat& seat : process.seats) seats.push_back(seat.role);
  return fmt::format("{}", fmt::join(seats, ", "));
}

std::string describe_device(const NodePlan& process) {
  for (const Seat& seat : process.seats) {
    if (seat.device) return std::to_string(*seat.device);
  }
  return "-";
}

/// The first `text_columns` are aligned left, and the figures right. The last is not padded.
std::string align(const std::vector<std::vector<std::string>>& rows, std::size_t text_columns) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      table += "  " + (i < text_columns ? row[i] + padding : padding + row[i]);
    }
    table += "  " + row.back() + "\n";
  }
  return table;
}

std::int64_t swap_bytes() {
  struct sysinfo machine{};
  return ::sysinfo(&machine) == 0 ? static_cast<std::int64_t>(machine.totalswap * machine.mem_unit) : 0;
}

void check_allocation(const Config& config, Findings& findings) {
  const char* const allocated = std::getenv("SLURM_JOB_NUM_NODES");
  if (allocated == nullptr || std::strtoll(allocated, nullptr, 10) >= slurm_host_count(config)) return;
  findings.refuse(config.place("cluster.pools"), "cluster.pools",
                  fmt::format("take {} hosts, and this Slurm allocation has {}; ask for more, or use fewer",
                              slurm_host_count(config), allocated));
}

}  // namespace

std::vector<ProcessEstimate> estimate_processes(const RunPlan& plan) {
  const ClusterConfig& cluster = plan.config.cluster;
  std::vector<NodePlan> processes = {
      {.name = "controller", .host = controller_host(cluster), .seats = {{.role = "controller"}}}};
  if (cluster.launcher == LauncherKind::in_process) {
    for (const char* role : node_roles) {
      if (worker_count(plan.config, role) > 0) processes.front().seats.push_back({.role = role});
    }
  } else {
    std::ranges::move(plan_nodes(plan.config), std::back_inserter(processes));
  }
  const Estimator estimator(plan);
  std::vector<ProcessEstimate> estimates;
  estimates.reserve(processes.size());
  std::map<std::pair<std::string, std::int64_t>, MemoryEstimate> known;
  for (NodePlan& process : processes) {
    const auto [alike, is_new] = known.try_emplace({describe_seats(process), process.nodes_on_host});
    if (is_new) alike->second = estimator.of(process);
    estimates.push_back({.process = std::move(process), .memory = alike->second});
  }
  return estimates;
}

std::string describe_placement(const RunPlan& plan) {
  std::vector<std::vector<std::string>> rows = {{"process", "host", "device", "weights", "gradients", "moments",
                                                 "reference", "copies", "activations", "KV cache", "total", "roles"}};
  std::map<std::string, std::int64_t> hosts;
  for (const auto& [process, memory] : estimate_processes(plan)) {
    std::vector<std::string> row = {process.name, describe_host(process.host), describe_device(process)};
    for (const std::int64_t bytes : {memory.weights, memory.gradients, memory.moments, memory.reference, memory.copies,
                                     memory.activations, memory.kv_cache, memory.peak()}) {
      row.push_back(bytes == 0 ? "-" : fmt::format("{:.2f}", in_gib(bytes)));
    }
    row.push_back(describe_seats(process));
    rows.push_back(std::move(row));
    hosts[process.host] += memory.peak();
  }
  std::string text = "placement, with an estimate of peak memory in GiB:\n" + align(rows, 3);
  for (const auto& [host, bytes] : hosts) {
    text += fmt::format("memory on {}: about {:.1f} GiB{}\n", describe_host(host), in_gib(bytes),
                        is_this_host(host) ? fmt::format(" of {:.1f}", in_gib(available_memory_bytes())) : "");
  }
  return text;
}

void check_placement(const RunPlan& plan, Findings& findings) {
  if (!findings.mistakes().empty() || (!plan.data.train && !plan.sft.train)) return;
  const Config& config = plan.config;
  if (config.cluster.launcher == LauncherKind::slurm) check_allocation(config, findings);
  // Nodes that the user starts may be anywhere.
  if (config.cluster.launcher == LauncherKind::manual) return;

  std::int64_t least = 0;
  std::int64_t peak = 0;
  for (const auto& [process, memory] : estimate_processes(plan)) {
    if (!is_this_host(process.host)) continue;
    least += memory.least();
    peak += memory.peak();
  }
  const std::int64_t available = available_memory_bytes();
  // An engine that a user registered may need less.
  if (least > available + swap_bytes() && config.policy.engine == TrainerConfig().engine) {
    findings.refuse(
        config.place("model.path"), "model.path",
        fmt::format("its weights, gradients and moments take {:.1f} GiB on this host, which has {:.1f}; choose "
                    "a smaller model or fewer workers, or place them on other hosts",
                    in_gib(least), in_gib(available)));
  } else if (peak > available) {
    findings.warn(
        config.place("model.path"), "model.path",
        fmt::format("the run may take {:.1f} GiB on this host, which has {:.1f}; `troupe check` shows what for",
                    in_gib(peak), in_gib(available)));
  }
}

}  // namespace troupe
