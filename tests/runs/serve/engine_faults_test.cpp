#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <chrono>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "apps/tinker/api.h"
#include "engines/support/files.h"
#include "engines/training/training_engine.h"
#include "pipelines/serve/server_run.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using tinker::Json;

constexpr Token fatal_token = 9;
constexpr std::chrono::seconds patience{120};

/// Has no value head, and fails on a prompt of `fatal_token` once it has added that batch's gradient.
class FrailEngine final : public TrainingEngine {
 public:
  explicit FrailEngine(const TrainingEngineSettings& settings) {
    if (settings.head == Head::value) throw InputError("the engine frail cannot train a critic");
    inner_ = training_engines().make("replicated", settings);
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    Totals totals = inner_->accumulate(batch, loss);
    if (batch.groups.front().prompt.front() == fatal_token) throw std::runtime_error("out of memory");
    return totals;
  }

  ForwardResult forward(const TrainingBatch& batch) override { return inner_->forward(batch); }
  StepResult step(const StepRequest& request) override { return inner_->step(request); }
  std::shared_ptr<const NamedTensors> snapshot() override { return inner_->snapshot(); }
  std::shared_ptr<const NamedTensors> gradients() override { return inner_->gradients(); }
  TrainerState state() override { return inner_->state(); }
  void restore(const TrainerState& state) override { inner_->restore(state); }

 private:
  std::shared_ptr<TrainingEngine> inner_;
};

RunPlan frail_plan(const TempFolder& folder) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    training_engines().add("frail", [](const auto& settings) { return std::make_shared<FrailEngine>(settings); });
  });
  write_file(folder / "serve.yaml", "run: {dir: run, kind: serve}\nmodel: {path: builtin:tiny}\n");
  Diagnostics diagnostics;
  RunPlan plan =
      plan_run(folder / "serve.yaml", {"policy.engine=frail", "serve.max_models=2"}, Purpose::train, diagnostics);
  diagnostics.report();
  fetch_weights(plan);
  return plan;
}

/// In this process, since only a program can add an engine.
class FrailServer {
 public:
  Json post(const std::string& route, const Json& body) {
    const auto answer = std::make_shared<std::promise<std::string>>();
    std::future<std::string> text = answer->get_future();
    http_.post([this, answer, route, sent = body.dump()] {
      api_.prepare({.method = "POST", .path = "/api/v1/" + route},
                   sent)([answer](const HttpResponse& response) { answer->set_value(response.body); });
    });
    REQUIRE(text.wait_for(patience) == std::future_status::ready);
    return Json::parse(text.get());
  }

  Json result_of(const std::string& route, const Json& body) { return post("retrieve_future", post(route, body)); }

  Json create(const std::string& role) {
    const Json session = post("create_session", Json::object()).at("session_id");
    return result_of(
        "create_model",
        {{"session_id", session}, {"model_seq_id", 0}, {"base_model", "builtin:tiny"}, {"model_role", role}});
  }

  Json backward(const Json& model, Token first) {
    Json datum;
    datum["model_input"]["chunks"][0]["tokens"] = {first, 4};
    datum["loss_fn_inputs"]["target_tokens"]["data"] = {4, 5};
    const Json input{{"data", Json::array({datum})}, {"loss_fn", "cross_entropy"}};
    return result_of("forward_backward", {{"model_id", model}, {"forward_backward_input", input}});
  }

  Json step(const Json& model) {
    return result_of("optim_step", {{"model_id", model}, {"adam_params", {{"learning_rate", 0.01}}}});
  }

 private:
  TempFolder folder_;
  RunPlan plan_ = frail_plan(folder_);
  HttpServer http_{"127.0.0.1", 0, 1};
  ServerRun run_{plan_, {}};
  RoleClient line_{[this](RoleClient::Job job) { http_.post(std::move(job)); }};
  tinker::Api api_{run_, line_, std::nullopt};
  std::jthread serving_{[this](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { http_.stop(); });
    http_.run(api_);
  }};
  std::jthread running_{[this](const std::stop_token& stop) { run_.run(line_, stop, [] {}); }};
};

TEST_CASE_METHOD(FrailServer, "an engine that cannot train a critic refuses when the model is created") {
  for (int attempt = 0; attempt < 3; ++attempt) {  // More than serve.max_models, so a refusal must take no place.
    CHECK_THAT(create("critic").dump(), ContainsSubstring("the model cannot be created") &&
                                            ContainsSubstring("the engine frail cannot train a critic"));
  }
  CHECK(backward(create("policy").at("model_id"), 3).contains("loss_fn_outputs"));
}

TEST_CASE_METHOD(FrailServer, "a step after a backward pass that failed is skipped, and leaves no trace") {
  const Json spoilt = create("policy").at("model_id");
  const Json clean = create("policy").at("model_id");
  for (const Json& model : {spoilt, clean}) {
    backward(model, 3);
    REQUIRE(step(model).contains("metrics"));
  }

  backward(spoilt, 6);
  CHECK_THAT(backward(spoilt, fatal_token).dump(), ContainsSubstring("out of memory"));
  CHECK_THAT(step(spoilt).dump(), ContainsSubstring("the step was skipped") && ContainsSubstring("out of memory"));

  // The weights, the gradient and the optimiser's moments each show in one of these.
  for (const Token first : {7, 8}) {
    CHECK(backward(spoilt, first).at("loss_fn_outputs").dump() == backward(clean, first).at("loss_fn_outputs").dump());
    CHECK(step(spoilt).at("metrics").dump() == step(clean).at("metrics").dump());
  }
}

}  // namespace
}  // namespace troupe::testing
