#include "actors/controller.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <spdlog/spdlog.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "actors/caf_compat/many_requests.h"
#include "actors/driver.h"
#include "actors/reward.h"
#include "actors/runtime/engine_actor.h"

namespace troupe {
namespace {

using Self = WithWorker<ControllerActor>;

bool holds_training_state(std::string_view name) {
  return name == role::policy || name == role::critic;
}

class Controller final : public ManyRequests<Self::base>, private Roles {
 public:
  Controller(caf::actor_config& config, std::shared_ptr<Driver> driver, ControllerSettings settings)
      : ManyRequests(config),
        driver_(std::move(driver)),
        actors_(std::move(settings.actors)),
        saver_(std::move(settings.saver)),
        incarnation_(settings.incarnation),
        live_(settings.live),
        standing_(std::move(settings.standing)) {}

  behavior_type make_behavior() override {
    set_exception_handler([](std::exception_ptr& exception) { return to_error(role::controller, exception); });
    set_down_handler([this](const caf::down_msg& down) { on_down(down); });
    watch(role::broadcaster, actors_.broadcaster);
    watch(role::generator, actors_.generator);
    watch(role::reward, actors_.reward);
    watch(role::policy, actors_.policy);
    watch(role::critic, actors_.critic);
    watch(role::teacher, actors_.teacher);
    announce("running");
    run_.emplace(drive()).start();
    for (const Command& command : standing_) spdlog::info("as commanded before: {}", steer(command).text);
    return {[this](const Command& command) { return steer(command); },
            [this](StatusRequest) { return driver_->status(); }, [this](WorkHandedBack) { run_handed_back(); }};
  }

  void on_exit() override {
    workers_.clear();  // First, because their jobs use objects that the driver owns.
    run_.reset();
    driver_.reset();
    actors_ = {};
    saver_ = nullptr;
  }

 private:
  Task<> drive() {
    co_await driver_->run(*this);
    quit(failure_ ? to_error(*failure_) : caf::error());
    co_return {};
  }

  CommandReply steer(const Command& command) {
    CommandReply reply{.text = "the run has failed"};
    enter_driver([&] { reply = driver_->steer(*this, command); });
    told_to_stop_ = told_to_stop_ || (command.action == Action::stop && reply.accepted);
    return reply;
  }

  template <class Work>
  void enter_driver(const Work& work) {
    try {
      work();
    } catch (const RoleError& error) {
      const Failure failure = error.failure();
      holds_training_state(failure.role) ? end_at_once(failure) : save_and_end(failure, failure.role);
    }
  }

  template <class Handle>
  void watch(const char* role, const Handle& actor) {
    if (!actor) return;
    watched_.emplace(actor.address(), role);
    monitor(actor);
  }

  void on_down(const caf::down_msg& down) {
    fail(watched_.at(down.source), down.reason);
    if (down.source != actors_.generator.address()) return;
    // CAF sends no error for a promise that an actor has not kept when it ends.
    while (!fallbacks_.empty()) fall_back(fallbacks_.begin()->first);
  }

  /// `source` is the role of the actor that failed. The saver fails under the controller's role.
  void fail(const char* source, const caf::error& error) {
    const Failure failure = to_failure(system(), source, error);
    const bool can_save = !holds_training_state(source) && std::string_view(source) != role::controller;
    can_save ? save_and_end(failure, source) : end_at_once(failure);
  }

  void end_at_once(const Failure& failure) {
    if (saves_first_ && !ended_) spdlog::warn("the run cannot save, as the {} failed: {}", failure.role, failure.cause);
    ended_ = true;
    if (!failure_) failure_ = failure;
    quit(to_error(*failure_));
  }

  /// `lost` is the role that the driver must do without. It may have been ended for another role's failure.
  void save_and_end(const Failure& failure, const std::string& lost) {
    if (ended_) return;
    if (!std::exchange(saves_first_, true)) note_first(failure);
    Failure loss = failure;
    loss.role = lost;
    if (driver_->save_after(*this, loss)) return;
    saves_first_ = false;
    end_at_once(failure);
  }

  /// A signal to all the run's processes also ends reward scripts, and that does not make the stop a failure.
  void note_first(const Failure& failure) {
    if (told_to_stop_) {
      spdlog::warn("the {} failed while the run was stopping: {}", failure.role, failure.cause);
    } else {
      failure_ = failure;
    }
  }

  /// A step may take any time, so the request has no deadline. CAF's down message ends the wait if the actor dies.
  template <class Answer, class Handle, class Request>
  Reply<Answer> ask(const char* role, const Handle& actor, Request message) {
    const Reply<Answer> reply;
    request(actor, caf::infinite, std::move(message))
        .then([this, reply](Answer& answer) { enter_driver([&] { reply.deliver(std::move(answer)); }); },
              [this, role, reply](caf::error& error) {
                // After request_receiver_down a down message follows, and says why the actor ended.
                if (error == caf::sec::request_receiver_down) return;
                if (!reply.refuse(to_failure(system(), role, error))) fail(role, error);
              });
    return reply;
  }

  /// Asks for something that a save waits for, and can do without. If the generator fails, the answer is `instead`.
  template <class Answer, class Request>
  Reply<Answer> ask_generator(Request message, const Answer& instead) {
    const Reply<Answer> reply;
    const std::uint64_t number = next_fallback_++;
    fallbacks_[number] = [reply, instead] { reply.deliver(instead); };
    request(actors_.generator, caf::infinite, std::move(message))
        .then(
            [this, number, reply](Answer& answer) {
              if (fallbacks_.erase(number) > 0) enter_driver([&] { reply.deliver(std::move(answer)); });
            },
            [this, number](caf::error& error) {
              if (error != caf::sec::request_receiver_down) fail(role::generator, error);
              fall_back(number);
            });
    return reply;
  }

  void fall_back(std::uint64_t number) {
    const auto fallback = fallbacks_.extract(number);
    if (fallback && !ended_) enter_driver(fallback.mapped());
  }

  template <class Answer, class Request>
  Reply<Answer> ask(Trainer trainer, Request message) {
    if (trainer == Trainer::critic) return ask<Answer>(role::critic, actors_.critic, std::move(message));
    if (trainer == Trainer::teacher) return ask<Answer>(role::teacher, actors_.teacher, std::move(message));
    return ask<Answer>(role::policy, TrainerActor(actors_.policy), std::move(message));
  }

  Reply<SampledGroup> generate(GenerateRequest message) override {
    message.incarnation = incarnation_;
    return ask<SampledGroup>(role::generator, actors_.generator, std::move(message));
  }

  Reply<PartialGroups> partial_groups() override { return ask_generator(PartialsRequest{}, PartialGroups{}); }

  Reply<GeneratorUsage> generator_usage() override {
    Reply<GeneratorUsage> reply;
    ask_generator(UsageRequest{}, usage_).then([this, reply](GeneratorUsage usage) { reply.deliver(usage_ = usage); });
    return reply;
  }

  /// The actor may be a user's own, so its answer is checked here too.
  Reply<GroupScores> score(ScoreRequest message) override {
    Reply<GroupScores> checked;
    const auto pass_on = [checked, responses = message.responses.size(), label = message.label](GroupScores group) {
      check_scores(group.scores, responses, label);
      checked.deliver(std::move(group));
    };
    ask<GroupScores>(role::reward, actors_.reward, std::move(message)).then(pass_on);
    return checked;
  }

  Reply<ForwardResult> forward(Trainer trainer, ForwardRequest message) override {
    message.reference = trainer == Trainer::reference;
    return ask<ForwardResult>(trainer, std::move(message));
  }

  Reply<AccumulateResult> accumulate(Trainer trainer, AccumulateRequest message) override {
    return ask<AccumulateResult>(trainer, std::move(message));
  }

  Reply<StepResult> step(Trainer trainer, const StepRequest& message) override {
    return ask<StepResult>(trainer, message);
  }

  Reply<TrainerState> state(Trainer trainer, StateRequest message) override {
    return ask<TrainerState>(trainer, message);
  }

  Reply<Done> restore(Trainer trainer, TrainerState state) override { return ask<Done>(trainer, std::move(state)); }

  Reply<Done> change_models(Trainer trainer, const ModelChoice& choice) override { return ask<Done>(trainer, choice); }

  Reply<WeightSnapshot> snapshot(SnapshotRequest message) override {
    return ask<WeightSnapshot>(role::policy, actors_.policy, message);
  }

  void publish(const WeightSnapshot& weights) override {
    send(actors_.broadcaster, WeightSnapshot{weights.version, weights.tensors, incarnation_});
  }

  Reply<Done> save(Checkpoint checkpoint) override {
    return ask<Done>(role::controller, saver_, std::move(checkpoint));
  }

  Reply<Done> in_background(std::function<void()> job) override {
    if (idle_workers_.empty()) {
      idle_workers_.push_back(
          &workers_.emplace_back([this] { caf::anon_send(caf::actor_cast<Self>(this), WorkHandedBack{}); }));
    }
    Worker* worker = idle_workers_.back();
    idle_workers_.pop_back();
    Reply<Done> reply;
    worker->post([this, worker, reply, job = std::move(job)] {
      job();
      worker->hand_back([this, worker, reply] {
        idle_workers_.push_back(worker);
        enter_driver([&] { reply.deliver({}); });
      });
    });
    return reply;
  }

  /// Iterates by index, because a callback may add workers.
  void run_handed_back() {
    for (std::size_t index = workers_.size(); index-- > 0;) workers_[index].run_handed_back();
  }

  void announce(const char* state) override {
    if (live_ != nullptr) live_->update([state](RunStatus& status) { status.state = state; });
  }

  std::shared_ptr<Driver> driver_;
  Actors actors_;
  SaverActor saver_;
  std::int64_t incarnation_;
  LiveRun* live_;
  std::vector<Command> standing_;
  std::map<caf::actor_addr, const char*> watched_;
  std::map<std::uint64_t, std::function<void()>> fallbacks_;  ///< For `ask_generator`'s unanswered requests.
  std::uint64_t next_fallback_ = 0;
  std::optional<Task<>> run_;
  std::deque<Worker> workers_;
  std::vector<Worker*> idle_workers_;
  GeneratorUsage usage_;            ///< The generator's latest report.
  std::optional<Failure> failure_;  ///< The first failure.
  bool told_to_stop_ = false;
  bool saves_first_ = false;
  bool ended_ = false;
};

}  // namespace

ControllerActor spawn_controller(caf::actor_system& system, std::shared_ptr<Driver> driver,
                                 ControllerSettings settings) {
  return system.spawn<Controller>(std::move(driver), std::move(settings));
}

}  // namespace troupe
