#include "pipelines/plan/memory_estimate.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/support/memory.h"
#include "pipelines/config/placement.h"

namespace troupe {
namespace {

constexpr std::int64_t program_bytes = std::int64_t{256} << 20;
/// A process's CUDA context, with the workspaces of cuBLAS and of one NCCL communicator.
constexpr std::int64_t context_bytes = std::int64_t{1} << 30;
/// The rest is for what the allocator cannot reuse.
constexpr double usable_share = 0.9;

class RunEstimator {
 public:
  explicit RunEstimator(const RunPlan& plan)
      : config_(plan.config),
        run_{.hardware = expected_hardware(plan.config)},
        roles_(estimate_roles(plan, run_.hardware)) {}

  RunEstimate estimate() {
    std::int64_t& kv_cache = roles_.at("generator").device.kv_cache;
    const auto wanted = static_cast<double>(kv_cache);
    const std::int64_t given = config_.generator.kv_cache_bytes() / config_.generator.tensor_parallel;
    if (given > 0) kv_cache = run_.hardware.on_gpu() ? given : std::min(kv_cache, given);
    add_processes();
    if (given == 0 && run_.hardware.gpu_bytes > 0) {
      fit_kv_cache();
      add_processes();
    }
    if (wanted > 0) run_.kv_cache_share = static_cast<double>(kv_cache) / wanted;
    return std::move(run_);
  }

 private:
  void add_processes() {
    run_.processes.clear();
    run_.hosts.clear();
    run_.gpus.clear();
    for (NodePlan& process : plan_processes(config_)) {
      ProcessEstimate& added = run_.processes.emplace_back(
          ProcessEstimate{.process = std::move(process), .memory = {.program = program_bytes}});
      std::set<std::pair<std::int64_t, std::string>> bases;
      for (const WorkerSlot& slot : added.process.slots) add_slot(slot, added, bases);
      run_.hosts[added.process.host] += added.memory;
      for (const auto& [gpu, memory] : added.gpus) run_.gpus[{added.process.host, gpu}].memory += memory;
    }
  }

  void add_slot(const WorkerSlot& slot, ProcessEstimate& estimate,
                std::set<std::pair<std::int64_t, std::string>>& bases) {
    const RoleMemory& role = roles_.at(slot.role);
    const NodePlan& process = estimate.process;
    estimate.memory += role.host;
    if (slot.devices.empty()) return;
    const bool on_gpu = run_.hardware.on_gpu();
    const std::int64_t gpus = on_gpu && is_this_host(config_.cluster, process.host) ? gpu_count() : 0;
    for (const std::int64_t device : gpus_of(config_, slot, gpus)) {
      MemoryEstimate memory = role.device;
      if (bases.emplace(device, role.base).second) memory.weights += role.base_bytes;
      if (on_gpu) {
        estimate.gpus.try_emplace(device, MemoryEstimate{.program = context_bytes}).first->second += memory;
        run_.gpus[{process.host, device}].roles.push_back(slot.role);
        continue;
      }
      const std::int64_t budget = host_bytes_ / 4 / process.nodes_on_host / std::ssize(slot.devices);
      if (!config_.generator.kv_cache_gb) memory.kv_cache = std::min(memory.kv_cache, budget);
      estimate.memory += memory;
    }
  }

  /// Every generator gets what the fullest GPU leaves, but not so little that it could hardly sample.
  void fit_kv_cache() {
    RoleMemory& generator = roles_.at("generator");
    const std::int64_t wanted = generator.device.kv_cache;
    const std::int64_t size = run_.hardware.gpu_bytes;
    std::int64_t budget = wanted;
    bool shares = false;
    for (const auto& [place, gpu] : run_.gpus) {
      const auto generators = std::ranges::count(gpu.roles, "generator");
      if (generators == 0) continue;
      shares = shares || gpu.roles.size() > 1;
      const std::int64_t room = static_cast<std::int64_t>(usable_share * static_cast<double>(size)) -
                                gpu.memory.without_kv_cache() + gpu.memory.released;
      // A server leaves half to the models that its clients make.
      budget = std::min(budget, room / generators / (config_.kind == RunKind::serve ? 2 : 1));
    }
    budget = std::max({budget, std::min(wanted, size / 10), generator.least_kv_cache});
    generator.device.kv_cache = budget;
    if (shares) run_.kv_cache_gb = in_gib(budget * config_.generator.tensor_parallel);
  }

  const Config& config_;
  std::int64_t host_bytes_ = available_memory_bytes();
  RunEstimate run_;
  std::map<std::string, RoleMemory> roles_;
};

bool overflows(const RunPlan& plan, const std::string& role) {
  const RunEstimate run = estimate_run(plan);
  if (run.hardware.on_gpu()) {
    return run.hardware.gpu_bytes > 0 && std::ranges::any_of(run.gpus, [&](const auto& gpu) {
             return std::ranges::count(gpu.second.roles, role) > 0 && gpu.second.memory.peak() > run.hardware.gpu_bytes;
           });
  }
  return std::ranges::any_of(run.processes, [&](const ProcessEstimate& estimate) {
    const NodePlan& process = estimate.process;
    return is_this_host(plan.config.cluster, process.host) &&
           std::ranges::count(process.slots, role, &WorkerSlot::role) > 0 &&
           run.hosts.at(process.host).peak() > available_memory_bytes();
  });
}

}  // namespace

RunEstimate estimate_run(const RunPlan& plan) {
  return RunEstimator(plan).estimate();
}

bool can_estimate(const RunPlan& plan, const Diagnostics& diagnostics) {
  const auto is_of_model = [](const std::string& mistake) {
    return mistake.find(": model.path: ") != std::string::npos;
  };
  const bool has_data = plan.data.train || plan.sft.train || plan.config.kind == RunKind::serve;
  return plan.policy.text && has_data && std::ranges::all_of(diagnostics.mistakes(), is_of_model);
}

Config workers_config(const RunPlan& plan) {
  Config config = with_sizes_fixed(plan.config);
  for (const char* role : trainer_roles) trainer_of(config, role).chooses_engine = false;
  if (std::exchange(config.epochs, std::nullopt))
    config.places.try_emplace("run.steps");  // A worker has no data to count.
  if (!config.generator.kv_cache_gb && expected_hardware(config).gpu_bytes > 0 && can_estimate(plan, {})) {
    config.generator.kv_cache_gb = estimate_run(plan).kv_cache_gb;
  }
  return config;
}

void choose_engines(RunPlan& plan) {
  for (const std::string role : trainer_roles) {
    TrainerConfig& trainer = trainer_of(plan.config, role);
    const bool has_choice = trainer.chooses_engine && worker_count(plan.config, role) > trainer.tensor_parallel;
    if (has_choice && overflows(plan, role)) trainer.engine = sharded_engine;
  }
}

void choose_sizes(RunPlan& plan) {
  const Hardware hardware = expected_hardware(plan.config);
  if (!hardware.on_gpu()) {
    // Below this many rows a product mostly waits for its weights.
    constexpr std::int64_t fewest_rows = 256;
    for (const char* role : trainer_roles) {
      AutoSize& size = trainer_of(plan.config, role).micro_batch_tokens;
      // In bf16 this many are as fast as more, and leave room for the weights' copy.
      if (size.is_auto && hardware.placement.dtype == ComputeType::bf16) size.value = 1024;
      while (size.is_auto && size.value > fewest_rows && overflows(plan, role)) size.value /= 2;
    }
    return;
  }
  const auto halve_until = [&](AutoSize& size, std::int64_t most, std::int64_t least, const auto& fits) {
    if (!size.is_auto) return;
    size.value = most;
    while (size.value > least && hardware.gpu_bytes > 0 && !fits()) size.value /= 2;
  };
  const auto has_room = [&](const std::string& role) {
    return std::ranges::none_of(estimate_run(plan).gpus, [&](const auto& gpu) {
      return std::ranges::count(gpu.second.roles, role) > 0 &&
             static_cast<double>(gpu.second.memory.peak()) > usable_share * static_cast<double>(hardware.gpu_bytes);
    });
  };
  // Beyond 8,192 rows a product is no faster.
  GeneratorConfig& generator = plan.config.generator;
  halve_until(generator.prefill_tokens, 8192, 512, [&] { return has_room("generator"); });
  for (const char* role : trainer_roles) {
    halve_until(trainer_of(plan.config, role).micro_batch_tokens, 8192, 1024, [&] { return has_room(role); });
  }
  // Responses are on average half done, and a server's have no known length. If pages run out, the last ones wait.
  if (!has_rollouts(plan.config.kind) || hardware.gpu_bytes == 0) return;
  halve_until(generator.max_batch, 512, 64, [&] { return estimate_run(plan).kv_cache_share >= 0.5; });
}

}  // namespace troupe
