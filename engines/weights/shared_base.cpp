#include "engines/weights/shared_base.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <map>
#include <mutex>

#include "engines/hub/adapter_source.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/weights/adapted_weights.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/adapter_file.h"
#include "engines/weights/model_files.h"

namespace troupe {
namespace {

/// A cache key of everything that determines the tensors. A file that is rewritten gives another key.
std::string identity(const ModelSource& source, Placement placement, std::uint64_t seed, Sharding sharding) {
  std::string key = fmt::format("{} {} {} {} {}", source.files.at("config.json"), selected_kernels(),
                                static_cast<int>(placement.device), static_cast<int>(placement.dtype),
                                source.random_weights ? std::to_string(base_seed(source, seed)) : "stored");
  key += fmt::format(" {} {}/{} {}/{}", placement.index, sharding.tp.rank, sharding.tp.size, sharding.fsdp.rank,
                     sharding.fsdp.size);
  for (const std::filesystem::path& file : base_weights(source)) {
    struct stat status{};
    ::stat(file.c_str(), &status);  // The reader reports a file that is gone.
    key += fmt::format(" {}:{}:{}:{}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec);
  }
  return key;
}

}  // namespace

std::shared_ptr<const ModelWeights> shared_base(const ModelSource& source,
                                                const std::shared_ptr<const ModelLayout>& layout, Placement placement,
                                                std::uint64_t seed, Sharding sharding) {
  static std::mutex mutex;
  static std::multimap<std::string, std::weak_ptr<const ModelWeights>> loaded;
  const std::string key = identity(source, placement, seed, sharding);
  const std::shared_ptr<const TensorLayout> shard = shard_of(layout, sharding);
  const std::scoped_lock lock(mutex);
  std::erase_if(loaded, [](const auto& entry) { return entry.second.expired(); });

  std::shared_ptr<const ModelWeights> lender;
  for (auto [entry, end] = loaded.equal_range(key); entry != end; ++entry) {
    std::shared_ptr<const ModelWeights> other = entry->second.lock();
    if (!other) continue;
    // A value head may come from the seed, so each critic has its own.
    if (layout->head_kind == Head::policy && other->layout().modules == shard->modules) return other;
    lender = std::move(other);
  }
  const SlotReader reader = shard_reader(*layout, base_reader(source, *layout, seed));
  std::vector<LinearWeights> modules;
  for (ModuleId id = 0; id < shard->modules.size(); ++id) {
    const bool borrows = lender && id <= layout->final_norm;
    modules.push_back(borrows ? lender->module(id) : read_module(shard->modules[id], reader, placement));
  }
  auto base = std::make_shared<const ModelWeights>(shard, std::move(modules));
  loaded.emplace(key, base);
  return base;
}

std::shared_ptr<const NamedWeights> frozen_weights(const ModelSource& source,
                                                   const std::shared_ptr<const ModelLayout>& layout,
                                                   Placement placement, std::uint64_t seed, Sharding sharding) {
  std::shared_ptr<const ModelWeights> base = shared_base(source, layout, placement, seed, sharding);
  if (!has_adapter(source)) return base;
  const std::shared_ptr<const AdapterLayout> adapter = AdapterFile(source, *layout).layout();
  const std::shared_ptr<const AdapterLayout> shard = shard_of(*layout, adapter, sharding);
  const SlotReader reader = shard_reader(*adapter, adapter_reader(source, *layout, *adapter, seed, seed));
  return std::make_shared<AdaptedWeights>(std::move(base), shard, ModelWeights(shard, reader, placement));
}

}  // namespace troupe
