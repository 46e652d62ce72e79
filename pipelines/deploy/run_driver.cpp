#include "pipelines/deploy/run_driver.h"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include <algorithm>
#include <utility>

#include "actors/caf_compat/thread_hold.h"
#include "actors/controller.h"
#include "actors/driver.h"
#include "actors/runtime/actor_system.h"
#include "actors/watcher.h"

namespace troupe {
namespace {

/// Sends a command from a thread outside the actor system.
CommandReply send_command(caf::actor_system& system, const ControllerActor& controller, const Command& command) {
  CommandReply reply;
  {
    const caf::scoped_actor self(system);
    self->request(controller, std::chrono::seconds(30), command)
        .receive([&](CommandReply& answer) { reply = std::move(answer); },
                 [&](caf::error&) { reply.text = "the controller did not answer"; });
  }
  release_thread_from_caf();
  return reply;
}

/// A controller that runs one driver, with its saver, and the watcher that shows it to consoles.
class RunningController {
 public:
  RunningController(Deployment& deployment, const Actors& actors, std::shared_ptr<Driver> driver,
                    const RunServices& services)
      : actor_system_(deployment.actor_system()), driver_(std::move(driver)), services_(services) {
    caf::actor_system& system = actor_system_.system();
    if (services.checkpoints != nullptr) saver_ = spawn_saver(system, *services.checkpoints);
    ControllerSettings settings{actors, saver_, deployment.incarnation(), services.live};
    if (services.live == nullptr) {
      controller_ = spawn_controller(system, driver_, std::move(settings));
      return;
    }
    services.live->start_steering([&](std::vector<Command> standing) {
      settings.standing = std::move(standing);
      controller_ = spawn_controller(system, driver_, std::move(settings));
      return [this, &system](const Command& command) { return send_command(system, controller_, command); };
    });
    // A cluster's supervisor reports the other roles itself.
    watcher_ = spawn_watcher(system, watched(deployment.is_inline() ? actors : Actors{}), *services.live);
  }

  RunningController(const RunningController&) = delete;
  RunningController& operator=(const RunningController&) = delete;
  ~RunningController() = default;

  TrainResult wait() {
    TrainResult result = wait_for_exit();
    if (watcher_) {
      services_.live->end_steering();
      actor_system_.end(watcher_);
    }
    if (saver_) actor_system_.end(saver_);
    try {
      driver_->complete(result);
    } catch (const std::exception& error) {
      if (result.ending != Ending::failed) mark_failed(result, {.role = role::controller, .cause = error.what()});
    }
    return result;
  }

 private:
  [[nodiscard]] std::map<std::string, StatusActor> watched(const Actors& actors) const {
    std::map<std::string, StatusActor> roles{{role::controller, controller_}};
    if (actors.generator) roles.insert({{role::generator, actors.generator}, {role::broadcaster, actors.broadcaster}});
    if (actors.reward) roles.emplace(role::reward, actors.reward);
    if (actors.policy) roles.emplace(role::policy, actors.policy);
    if (actors.critic) roles.emplace(role::critic, actors.critic);
    if (actors.teacher) roles.emplace(role::teacher, actors.teacher);
    return roles;
  }

  /// A request on the stop token ends the controller: by a command if there is something to save, or else at once.
  TrainResult wait_for_exit() {
    const std::stop_callback on_stop(services_.stop, [this] {
      if (saver_) {
        caf::anon_send(controller_, Command{.action = Action::stop});
      } else {
        caf::anon_send_exit(controller_, caf::exit_reason::user_shutdown);
      }
    });
    const caf::scoped_actor self(actor_system_.system());
    self->monitor(controller_);
    caf::error reason;
    self->receive([&](const caf::down_msg& down) { reason = down.reason; });
    TrainResult result{.ending = reason ? Ending::stopped : Ending::done};
    if (reason && reason != caf::exit_reason::user_shutdown) {
      mark_failed(result, to_failure(actor_system_.system(), role::controller, reason));
    }
    return result;
  }

  ActorSystem& actor_system_;
  std::shared_ptr<Driver> driver_;
  const RunServices& services_;
  SaverActor saver_;
  ControllerActor controller_;
  WatcherActor watcher_;
};

std::optional<Checkpoint> rewind_to_newest(const RunServices& services) {
  std::optional<Checkpoint> from;
  if (services.checkpoints != nullptr) from = services.checkpoints->rewind();
  if (services.observer == nullptr) return from;
  const std::int64_t step = from ? from->step : 0;
  services.observer->on_rewind(step);
  if (services.live != nullptr) services.live->update([step](RunStatus& status) { status.step = step; });
  return from;
}

/// Until there is a controller to take it, a user's command to stop acts as a signal does.
std::optional<TrainResult> start_roles(Deployment& deployment, Actors& actors, const RunServices& services) {
  std::stop_source stop;
  const auto request_stop = [&stop] { stop.request_stop(); };
  const std::stop_callback on_signal(services.stop, request_stop);
  const std::stop_callback on_signal_while_waiting(services.stop_waiting, request_stop);
  const std::stop_callback on_command(services.live != nullptr ? services.live->stop_requested() : std::stop_token(),
                                      request_stop);
  return deployment.start(actors, stop.get_token());
}

bool can_restart(Deployment& deployment, TrainResult& result, const RunServices& services) {
  if (result.ending != Ending::failed) return false;
  const bool recovers = deployment.recover(result.cause);
  mark_failed(result, result.cause);
  // After a signal there is no time to start trainers again, and a rewind would pass the loss off as a clean stop.
  return recovers && !services.stop.stop_requested();
}

}  // namespace

TrainResult run_driver(Deployment& deployment, const MakeDriver& make_driver, const RunServices& services) {
  while (true) {
    std::optional<Checkpoint> from = rewind_to_newest(services);
    const std::int64_t first_step = from ? from->step : 0;
    Actors actors;
    std::optional<TrainResult> result = start_roles(deployment, actors, services);
    if (!result) {
      RunningController controller(deployment, actors, make_driver(std::exchange(from, std::nullopt)), services);
      result = controller.wait();
    }
    result->step = std::max(first_step, result->weights.version);
    actors = {};  // No handle may outlive the actor system.
    if (!can_restart(deployment, *result, services)) {
      deployment.shutdown();
      return *result;
    }
    if (services.before_restart) services.before_restart(*result);
  }
}

}  // namespace troupe
