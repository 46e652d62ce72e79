#include "pipelines/serve/role_client.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <future>
#include <tuple>
#include <utility>

#include "actors/driver.h"
#include "engines/support/error.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

/// How long the end of a controller may wait for the thread that listens for calls.
constexpr std::chrono::milliseconds listening_slice{100};

class ZerosLike final : public NamedTensors {
 public:
  explicit ZerosLike(std::shared_ptr<const NamedTensors> model) : model_(std::move(model)) {}

  [[nodiscard]] std::vector<std::string> names() const override { return model_->names(); }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    TensorData tensor = model_->read(name);
    std::ranges::fill(tensor.values, 0.0F);
    return tensor;
  }

 private:
  std::shared_ptr<const NamedTensors> model_;
};

}  // namespace

class RoleClient::ServerDriver final : public Driver {
 public:
  ServerDriver(RoleClient& client, Job on_ready) : client_(client), on_ready_(std::move(on_ready)) {}

  Task<> run(Roles& roles) override {
    const WeightSnapshot base = co_await roles.snapshot({});
    roles.publish(base);
    on_ready_();
    const Job listen = [this] { calls_ = client_.wait_for_calls(); };
    while (!client_.wound_down_.stop_requested()) {
      co_await roles.in_background(listen);
      if (!calls_.empty() || client_.pending_ == 0) waiting_ = {};
      for (const Call& call : std::exchange(calls_, {})) call(roles);
    }
    co_return {};
  }

  [[nodiscard]] RoleStatus status() const override {
    return {.activity = client_.pending_ == 0 ? "waiting for clients" : "waiting for its workers",
            .pending = client_.pending_,
            .seconds = waiting_.seconds(),
            .version = client_.step_};
  }

  CommandReply steer(Roles& /*roles*/, const Command& command) override {
    if (command.action != Action::stop) return {.text = "a server's clients own the loop, so it takes only stop"};
    return {.accepted = true, .text = "the server stops, once it has saved the models that have unsaved steps"};
  }

 private:
  RoleClient& client_;
  Job on_ready_;
  std::vector<Call> calls_;
  Stopwatch waiting_;
};

template <class Answer, class Send>
void RoleClient::ask(Send send, Then<Answer> then, OnProblem otherwise) {
  const std::uint64_t id = calls_++;
  open_.emplace(id, std::move(otherwise));
  ++pending_;
  const auto fail = [this, id](const Problem& problem) {
    post_([this, id, problem] { settle(id, [&](const OnProblem& report) { report(problem); }); });
  };
  if (closed_) {
    fail(*closed_);
    return;
  }
  const auto answer = [this, id, use = std::move(then)](Answer value) {
    post_([this, id, use, held = std::move(value)]() mutable {
      settle(id, [&](const OnProblem&) { use(std::move(held)); });
    });
  };
  push([answer, fail, request = std::move(send)](Roles& roles) mutable {
    const Reply<Answer> reply = request(roles);
    reply.then(answer);
    reply.otherwise([fail](const Failure& failure) {
      // A trainer is out of reach, so the cluster must restart it.
      if (failure.kind == FailureKind::transfer) throw RoleError(role::policy, failure.cause, failure.kind);
      fail({.by_user = false, .text = failure.cause});
    });
  });
}

void RoleClient::settle(std::uint64_t id, const std::function<void(const OnProblem&)>& finish) {
  const auto call = open_.extract(id);
  if (call.empty()) return;
  --pending_;
  try {
    finish(call.mapped());
  } catch (const InputError& error) {
    call.mapped()({.text = error.what()});
  } catch (const std::exception& error) {
    call.mapped()({.by_user = false, .text = error.what()});
  }
}

void RoleClient::push(Call call) {
  const std::scoped_lock lock(mutex_);
  inbox_.push_back(std::move(call));
  pushed_.notify_one();
}

std::vector<RoleClient::Call> RoleClient::wait_for_calls() {
  std::unique_lock lock(mutex_);
  pushed_.wait_for(lock, listening_slice, [this] { return !inbox_.empty(); });
  return std::exchange(inbox_, {});
}

Trainer RoleClient::trainer_of(ModelId model) const {
  return on_critic_.contains(model) ? Trainer::critic : Trainer::policy;
}

void RoleClient::create(ModelId model, const ModelRecipe& recipe, Then<Done> then, const OnProblem& otherwise) {
  if (recipe.critic && critics_apart_) on_critic_.insert(model);
  const Trainer trainer = trainer_of(model);
  ask<Done>([=](Roles& roles) { return roles.change_models(trainer, {.model = model, .create = recipe}); },
            std::move(then),
            [otherwise](const Problem& problem) {
              otherwise({.by_user = problem.by_user, .text = "the model cannot be created: " + problem.text});
            });
}

void RoleClient::drop(ModelId model) {
  push([model, trainer = trainer_of(model)](Roles& roles) {
    std::ignore = roles.change_models(trainer, {.model = model, .drop = true});
  });
  on_critic_.erase(model);
}

void RoleClient::forward(ModelId model, TrainingBatch batch, Then<ForwardResult> then, OnProblem otherwise) {
  auto send = [model, trainer = trainer_of(model), work = std::move(batch)](Roles& roles) mutable {
    return roles.forward(trainer, {.batch = std::move(work), .model = model});
  };
  ask(std::move(send), std::move(then), std::move(otherwise));
}

void RoleClient::accumulate(ModelId model, AccumulateRequest request, Then<AccumulateResult> then,
                            OnProblem otherwise) {
  request.model = model;
  auto send = [trainer = trainer_of(model), work = std::move(request)](Roles& roles) mutable {
    return roles.accumulate(trainer, std::move(work));
  };
  ask(std::move(send), std::move(then), std::move(otherwise));
}

void RoleClient::step(ModelId model, StepRequest request, Then<StepResult> then, OnProblem otherwise) {
  request.model = model;
  ask([=, trainer = trainer_of(model)](Roles& roles) { return roles.step(trainer, request); }, std::move(then),
      std::move(otherwise));
}

void RoleClient::state(ModelId model, Then<TrainerState> then, OnProblem otherwise) {
  ask([=, trainer = trainer_of(model)](Roles& roles) { return roles.state(trainer, {.model = model}); },
      std::move(then), std::move(otherwise));
}

void RoleClient::restore(ModelId model, TrainerState state, Then<Done> then, OnProblem otherwise) {
  if (!state.first_moments) state.first_moments = state.second_moments = std::make_shared<ZerosLike>(state.weights);
  state.model = model;
  // Other processes can fetch the tensors only while this one holds them.
  ask<Done>([=, trainer = trainer_of(model)](Roles& roles) { return roles.restore(trainer, state); },
            [state, use = std::move(then)](Done done) { use(done); }, std::move(otherwise));
}

void RoleClient::snapshot(ModelId model, Then<WeightSnapshot> then, OnProblem otherwise) {
  ask([model, version = ++version_](Roles& roles) { return roles.snapshot({.version = version, .model = model}); },
      std::move(then), std::move(otherwise));
}

void RoleClient::publish(WeightSnapshot weights) {
  push([held = std::move(weights)](Roles& roles) { roles.publish(held); });
}

void RoleClient::generate(GenerateRequest request, Then<SampledGroup> then, OnProblem otherwise) {
  ask([work = std::move(request)](Roles& roles) mutable { return roles.generate(std::move(work)); }, std::move(then),
      std::move(otherwise));
}

void RoleClient::in_background(Job job, Then<Done> then, OnProblem otherwise) {
  const auto thrown = std::make_shared<std::exception_ptr>();
  const Job guarded = [thrown, work = std::move(job)] {
    try {
      work();
    } catch (...) {
      *thrown = std::current_exception();
    }
  };
  ask<Done>([guarded](Roles& roles) { return roles.in_background(guarded); },
            [thrown, use = std::move(then)](Done done) {
              if (*thrown) std::rethrow_exception(*thrown);
              use(done);
            },
            std::move(otherwise));
}

std::shared_ptr<Driver> RoleClient::make_driver(Job on_ready) {
  return std::make_shared<ServerDriver>(*this, std::move(on_ready));
}

void RoleClient::wind_down() {
  post_([this] {
    if (on_wind_down_) std::exchange(on_wind_down_, nullptr)([this] { wound_down_.request_stop(); });
  });
}

void RoleClient::disconnect(const std::string& reason, bool for_good) {
  std::promise<void> done;
  const std::future<void> finished = done.get_future();
  post_([&] {
    const Problem problem{.by_user = false, .text = reason};
    if (for_good) closed_ = problem;
    const std::map<std::uint64_t, OnProblem> open = std::exchange(open_, {});
    pending_ = 0;
    {
      const std::scoped_lock lock(mutex_);
      inbox_.clear();
    }
    if (on_loss_) on_loss_(problem);
    for (const auto& [id, report] : open) report(problem);
    done.set_value();
  });
  finished.wait();
}

}  // namespace troupe
