#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engines/support/memory.h"
#include "pipelines/config/placement.h"
#include "pipelines/plan/memory_estimate.h"

namespace troupe {
namespace {

using Cells = std::vector<std::string>;

std::string describe_slots(const NodePlan& process) {
  std::vector<std::string> slots;
  slots.reserve(process.slots.size());
  for (const WorkerSlot& slot : process.slots) slots.push_back(slot.role);
  return fmt::format("{}", fmt::join(slots, ", "));
}

/// On CPUs, devices are shown only if a pool lists them.
std::string describe_devices(const ClusterConfig& cluster, const NodePlan& process) {
  for (const WorkerSlot& slot : process.slots) {
    if (!slot.devices.empty() && lists_devices(cluster, slot.role))
      return fmt::format("{}", fmt::join(slot.devices, ","));
  }
  return "-";
}

Cells make_row(const NodePlan& process, const std::string& device, const MemoryEstimate& memory) {
  Cells row = {process.name, describe_host(process.host), device};
  for (const std::int64_t bytes : {memory.weights, memory.gradients, memory.moments, memory.reference, memory.copies,
                                   memory.activations, memory.kv_cache, memory.peak()}) {
    row.push_back(bytes == 0 ? "-" : fmt::format("{:.2f}", in_gib(bytes)));
  }
  row.push_back(describe_slots(process));
  return row;
}

/// The first `text_columns` are aligned left, and the figures right. The last is not padded.
std::string align(const std::vector<Cells>& rows, std::size_t text_columns) {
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

std::string describe_layouts(const Config& config, const Hardware& hardware) {
  std::string text = fmt::format("computing on {} in {}\n", hardware.on_gpu() ? "GPUs" : "the CPU",
                                 hardware.placement.dtype == ComputeType::bf16 ? "bf16" : "fp32");
  if (!hardware.on_gpu() && !config.dtype && keeps_to_this_host(config.cluster) && bf16_is_faster()) {
    text += "this processor is faster with run.dtype: bf16\n";
  }
  const auto describe = [&](const std::string& key, AutoSize size) {
    if (size.is_auto && hardware.on_gpu()) text += fmt::format("{}: {} (auto)\n", key, size.value);
  };
  for (const std::string role : trainer_roles) {
    if (worker_count(config, role) == 0) continue;
    const TrainerConfig& trainer = trainer_of(config, role);
    text += fmt::format("{}.engine: {}{}, on {} x {} workers (data parallel x tensor parallel)\n", role, trainer.engine,
                        trainer.chooses_engine ? " (auto)" : "", trainer.workers / trainer.tensor_parallel,
                        trainer.tensor_parallel);
    describe(role + ".micro_batch_tokens", trainer.micro_batch_tokens);
  }
  if (worker_count(config, "generator") > 0) {
    describe("generator.max_batch", config.generator.max_batch);
    describe("generator.prefill_tokens", config.generator.prefill_tokens);
  }
  return text;
}

std::string describe_total(const std::string& place, const MemoryEstimate& memory, std::int64_t size) {
  return fmt::format("memory on {}: about {:.1f} GiB{}\n", place, in_gib(memory.peak()),
                     size > 0 ? fmt::format(" of {:.1f}", in_gib(size)) : "");
}

}  // namespace

std::string describe_placement(const RunPlan& plan) {
  const ClusterConfig& cluster = plan.config.cluster;
  const RunEstimate run = estimate_run(plan);
  std::vector<Cells> rows = {{"process", "host", "device", "weights", "gradients", "moments", "reference", "copies",
                              "activations", "KV cache", "total", "roles"}};
  for (const auto& [process, memory, gpus] : run.processes) {
    for (const auto& [gpu, held] : gpus) rows.push_back(make_row(process, fmt::format("GPU {}", gpu), held));
    if (!gpus.empty() && memory.peak() == memory.program) continue;
    rows.push_back(make_row(process, run.hardware.on_gpu() ? "-" : describe_devices(cluster, process), memory));
  }
  std::string text = describe_layouts(plan.config, run.hardware) +
                     "placement, with an estimate of peak memory in GiB:\n" + align(rows, 3);
  for (const auto& [host, memory] : run.hosts) {
    text += describe_total(describe_host(host), memory, is_this_host(cluster, host) ? available_memory_bytes() : 0);
  }
  for (const auto& [place, gpu] : run.gpus) {
    text += describe_total(fmt::format("GPU {} of {}", place.second, describe_host(place.first)), gpu.memory,
                           run.hardware.gpu_bytes);
  }
  return text;
}

}  // namespace troupe
