#include "actors/cluster/node_services.h"

#include <caf/actor_system.hpp>
#include <caf/response_promise.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <optional>
#include <utility>

#include "actors/cluster/shipped_files.h"
#include "actors/runtime/protocol.h"

namespace troupe {
namespace {

struct Served {
  ShippedFile file;
  /// A small file is kept in memory, because a user may edit it while the run goes on.
  std::optional<std::string> content;
};

class NodeServices final : public NodeServicesActor::base {
 public:
  NodeServices(caf::actor_config& config, std::map<std::string, Served> files)
      : NodeServicesActor::base(config), files_(std::move(files)) {}

  behavior_type make_behavior() override {
    return {
        [this](const FileRequest& file) { return read(file); },
        [this](const SetEntry& entry) {
          entries_[entry.key] = entry.value;
          while (auto waiter = waiters_.extract(entry.key)) waiter.mapped().deliver(Bytes{entry.value});
        },
        [this](const GetEntry& entry) -> caf::result<Bytes> {
          if (const auto found = entries_.find(entry.key); found != entries_.end()) return Bytes{found->second};
          return waiters_.emplace(entry.key, make_response_promise<Bytes>())->second;
        },
        [this](ClearEntries) {
          entries_.clear();
          waiters_.clear();
        },
    };
  }

  void on_exit() override { waiters_.clear(); }

 private:
  [[nodiscard]] caf::result<Bytes> read(const FileRequest& file) const {
    try {
      const auto found = files_.find(file.path);
      if (found == files_.end()) throw std::runtime_error(file.path + " is none of the run's files");
      const Served& served = found->second;
      return Bytes{served.content && file.offset == 0 ? *served.content : read_piece(served.file, file.offset)};
    } catch (const std::exception&) {
      return to_error(role::controller, std::current_exception());
    }
  }

  std::map<std::string, Served> files_;
  std::map<std::string, std::string> entries_;
  std::multimap<std::string, caf::typed_response_promise<Bytes>> waiters_;
};

}  // namespace

NodeServicesActor spawn_node_services(caf::actor_system& system, const std::map<std::string, WorkerSpec>& workers) {
  std::map<std::string, Served> files;
  const auto serve_weights = [&files](const ShippedModel& model) {
    for (const ShippedFile& file : model.weights) files[file.path] = {file};
  };
  for (const auto& [role, worker] : workers) {
    for (const ShippedFile& file : worker.files) {
      if (file.text) continue;
      files[file.path] = {file, file.size <= file_piece_bytes / 4 ? std::optional(read_piece(file, 0)) : std::nullopt};
    }
    serve_weights(worker.model);
    if (worker.reference) serve_weights(*worker.reference);
  }
  return system.spawn<NodeServices>(std::move(files));
}

}  // namespace troupe
