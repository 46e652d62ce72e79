#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "messages/requests.h"

namespace troupe {

class Driver;
class Roles;
enum class Trainer : std::uint8_t;

/// Why a client's request failed.
struct Problem {
  bool by_user = true;
  std::string text;
};

using OnProblem = std::function<void(const Problem&)>;

/// Carries calls from the server's thread to the roles, through a driver on the controller's thread. It outlives
/// controllers. Each call ends in one of its two callbacks, on the server's thread; what the first one throws goes to
/// the second.
class RoleClient {
 public:
  using Job = std::function<void()>;
  template <class Answer>
  using Then = std::function<void(Answer)>;

  /// `post` runs a job on the server's thread.
  explicit RoleClient(std::function<void(Job)> post) : post_(std::move(post)) {}

  /// Runs `job` on the server's thread. Any thread may call it.
  void post(Job job) const { post_(std::move(job)); }

  /// From now on, critics are created on the critic's workers.
  void place_critics_apart() { critics_apart_ = true; }

  [[nodiscard]] std::int64_t new_model() { return ++models_; }
  void create(ModelId model, const ModelRecipe& recipe, Then<Done> then, const OnProblem& otherwise);
  void drop(ModelId model);

  void forward(ModelId model, TrainingBatch batch, Then<ForwardResult> then, OnProblem otherwise);
  void accumulate(ModelId model, AccumulateRequest request, Then<AccumulateResult> then, OnProblem otherwise);
  void step(ModelId model, StepRequest request, Then<StepResult> then, OnProblem otherwise);
  void state(ModelId model, Then<TrainerState> then, OnProblem otherwise);
  /// A state without moments starts the optimiser afresh.
  void restore(ModelId model, TrainerState state, Then<Done> then, OnProblem otherwise);
  /// Not for a critic.
  void snapshot(ModelId model, Then<WeightSnapshot> then, OnProblem otherwise);

  /// Generators wait for a snapshot to be published before they sample from it. Call it in the snapshots' order.
  void publish(WeightSnapshot weights);
  void generate(GenerateRequest request, Then<SampledGroup> then, OnProblem otherwise);

  /// For work that blocks, such as a save.
  void in_background(Job job, Then<Done> then, OnProblem otherwise);

  /// `listener` is called when the trainers have lost their models, before the open calls fail.
  void on_loss(std::function<void(const Problem&)> listener) { on_loss_ = std::move(listener); }
  /// `listener` is called once, when the server is to stop. The roles work on until it calls the job that it is given.
  void on_wind_down(std::function<void(Job)> listener) { on_wind_down_ = std::move(listener); }
  void report_step(std::int64_t step) { step_ = step; }

  // The rest is for other threads.

  /// Makes the driver for one controller. The driver calls `on_ready` once the roles can work.
  std::shared_ptr<Driver> make_driver(Job on_ready);

  void wind_down();
  /// A stop is requested on this token once the `on_wind_down` listener is done with the roles.
  [[nodiscard]] std::stop_token wound_down() const { return wound_down_.get_token(); }

  /// After a controller has ended: fails every open call, and with `for_good` every later one. Blocks until the
  /// server's thread has done so.
  void disconnect(const std::string& reason, bool for_good);

 private:
  class ServerDriver;
  using Call = std::function<void(Roles&)>;

  template <class Answer, class Send>
  void ask(Send send, Then<Answer> then, OnProblem otherwise);
  void settle(std::uint64_t id, const std::function<void(const OnProblem&)>& finish);
  void push(Call call);
  [[nodiscard]] Trainer trainer_of(ModelId model) const;
  std::vector<Call> wait_for_calls();

  std::function<void(Job)> post_;
  std::function<void(const Problem&)> on_loss_;
  std::function<void(Job)> on_wind_down_ = [](const Job& done) { done(); };
  std::map<std::uint64_t, OnProblem> open_;
  std::uint64_t calls_ = 0;
  ModelId models_ = 0;
  bool critics_apart_ = false;
  std::set<ModelId> on_critic_;
  Version version_ = 0;
  std::optional<Problem> closed_;

  std::atomic<std::int64_t> step_ = 0;
  std::atomic<std::int64_t> pending_ = 0;
  std::stop_source wound_down_;
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::vector<Call> inbox_;
};

}  // namespace troupe
