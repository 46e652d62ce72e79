#include "actors/cluster/node_agent.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "actors/runtime/protocol.h"
#include "engines/support/secrets.h"
#include "messages/cluster.h"
#include "messages/requests.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds beat{250};
/// A signal to all the run's processes may reach the controller after its nodes.
constexpr std::chrono::seconds signal_grace{3};

class NodeAgent final : public NodeAgentActor::base {
 public:
  NodeAgent(caf::actor_config& config, SupervisorHandle supervisor)
      : NodeAgentActor::base(config), supervisor_(std::move(supervisor)) {}

  behavior_type make_behavior() override {
    monitor(supervisor_);
    set_down_handler([this](const caf::down_msg& down) {
      if (down.source == supervisor_.address()) end_node("the controller is gone");
      fail(to_failure(system(), "", down.reason).cause);
    });
    return {
        [](const Dismissal& dismissal) { end_node(dismissal.reason.empty() ? "" : "dismissed: " + dismissal.reason); },
        [this](StartHeartbeats start) {
          heartbeat_.node = start.node;
          patience_seconds_ = start.patience_seconds;
          send_heartbeat();
        },
        [this](NodeActors& actors, std::vector<StatusActor>& workers) {
          for (const StatusActor& worker : workers) monitor(worker);
          workers_ = std::move(workers);
          heartbeat_.workers.resize(workers_.size());
          send(supervisor_, Ready{heartbeat_.node}, std::move(actors));
        },
        [this](const StatusActor& other) { monitor(other); },
        [this](const Failure& failure) { fail(failure.cause); },
        [this](NodeFailure& signal) { delayed_send(supervisor_, signal_grace, std::move(signal)); },
        [this](Tick) { send_heartbeat(); },
    };
  }

 private:
  /// A heartbeat carries the workers' last known statuses, so it never waits for a worker.
  void send_heartbeat() {
    // Counting beats, not seconds, forgives time in which this process did not run.
    if (std::chrono::duration<double>(beat * ++unanswered_).count() > patience_seconds_) {
      end_node(fmt::format("the controller has been silent for {} s", patience_seconds_));
    }
    request(supervisor_, caf::infinite, heartbeat_)
        .then([this](Done) { unanswered_ = 0; },
              [this](caf::error& error) {
                end_node(error == caf::sec::request_receiver_down ? "the controller is gone"
                                                                  : to_failure(system(), "", error).cause);
              });
    for (std::size_t index = 0; index < workers_.size(); ++index) {
      request(workers_[index], caf::infinite, StatusRequest{})
          .then([this, index](RoleStatus& status) { heartbeat_.workers[index] = std::move(status); },
                [](caf::error&) {});
    }
    delayed_send(this, beat, Tick{});
  }

  /// The supervisor answers with a dismissal, or has the process killed.
  void fail(const std::string& cause) {
    spdlog::error(cause);
    send(supervisor_, NodeFailure{.node = heartbeat_.node, .cause = mask_secrets(cause)});
  }

  SupervisorHandle supervisor_;
  std::vector<StatusActor> workers_;
  Heartbeat heartbeat_;
  double patience_seconds_ = 0.0;
  std::int64_t unanswered_ = 0;
};

}  // namespace

void end_node(const std::string& cause) {
  if (!cause.empty()) spdlog::error(cause);
  spdlog::default_logger()->flush();
  std::_Exit(cause.empty() ? EXIT_SUCCESS : EXIT_FAILURE);
}

NodeAgentActor spawn_node_agent(caf::actor_system& system, const SupervisorHandle& supervisor) {
  return system.spawn<NodeAgent>(supervisor);
}

}  // namespace troupe
