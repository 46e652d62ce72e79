#include "engines/agents/agent_gateway.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "engines/agents/agent_episode.h"
#include "engines/agents/agent_process.h"
#include "engines/environments/command_environment.h"
#include "engines/support/interrupt.h"
#include "engines/support/random_id.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

/// A program that takes longer to give up an episode is stuck, and is killed.
constexpr double cancel_seconds = 5;
/// A longer gap between two ticks means that the run was suspended, and does not count towards a deadline.
constexpr double longest_tick_seconds = 2;

ApiError unknown_key_error() {
  return {401, "the API key is not that of an episode under way; each key ends with its episode", "invalid_api_key"};
}

}  // namespace

/// Its state belongs to the HTTP server's thread, but for the queue of events.
class AgentGateway::Endpoint final : public HttpHandler {
 public:
  Endpoint(std::shared_ptr<const EpisodeRules> rules, const std::string& address)
      : rules_(std::move(rules)),
        model_(rules_->text, rules_->context),
        server_(address, 0, max_chat_body_mb << 20),
        base_url_(server_.url() + "/v1"),
        process_(
            rules_->environment,
            [this](std::uint64_t id, nlohmann::ordered_json reply) {
              post([this, id, given = std::move(reply)] { on_reply(id, given); });
            },
            [this](std::set<std::uint64_t> ids, std::string cause) {
              post([this, lost = std::move(ids), why = std::move(cause)] { on_loss(lost, why); });
            }),
        serving_([this](const std::stop_token& token) {
          const std::stop_callback on_stop(token, [this] { server_.stop(); });
          server_.run(*this);
        }) {}

  void post(std::function<void()> job) { server_.post(std::move(job)); }

  void open(const AgentStart& start) try {
    Playing playing{.episode = std::make_shared<AgentEpisode>(*rules_, model_, start), .key = "sk-" + random_id()};
    nlohmann::ordered_json request{{"call", "play"},
                                   {"id", start.id},
                                   {"base_url", base_url_},
                                   {"api_key", playing.key},
                                   {"model", rules_->model_name}};
    request.update(episode_fields({.prompt = start.prompt.text,
                                   .messages = start.prompt.messages,
                                   .label = start.prompt.label,
                                   .columns = start.prompt.columns,
                                   .seed = start.group_seed,
                                   .sample = start.sample,
                                   .max_turns = rules_->environment.max_turns},
                                  rules_->environment.options));
    keys_.emplace(playing.key, start.id);
    playing_.emplace(start.id, std::move(playing));
    process_.play(start.id, std::move(request));
  } catch (const std::exception& error) {
    emit(AgentEnding{.id = start.id, .failure = error.what(), .never_worked = true});
  }

  void on_sampled(std::uint64_t number, SampledGroup group) {
    if (const auto waiting = waiting_.extract(number)) waiting.mapped().then(std::move(group));
  }

  std::vector<AgentEvent> wait() {
    std::unique_lock lock(mutex_);
    emitted_.wait(lock, interrupt_token(), [this] { return !events_.empty(); });
    return std::exchange(events_, {});
  }

  [[nodiscard]] HttpResponse admit(const HttpRequest& request) const override {
    if (!keys_.contains(request.api_key())) return unknown_key_error().response();
    const std::string encoding = request.header("content-encoding");
    if (encoding.empty() || encoding == "identity") return {};
    return ApiError(415, "compressed bodies are not supported").response();
  }

  [[nodiscard]] Handling prepare(HttpRequest head, const std::string& body) override try {
    const auto request = std::make_shared<ApiRequest>(ApiRequest::read(head, body));
    return [this, request, key = head.api_key()](const Respond& respond) {
      try {
        handle(key, std::move(*request), respond);
      } catch (const std::exception&) {
        respond(ApiError::current().response());
      }
    };
  } catch (const std::exception&) {
    return [refusal = ApiError::current().response()](const Respond& respond) { respond(refusal); };
  }

  HttpResponse on_too_large(const HttpRequest& /*request*/) override {
    return ApiError(413, fmt::format("the body is above {} MiB", max_chat_body_mb), "request_too_large").response();
  }

  void tick() override {
    clock_ += std::min(std::exchange(since_tick_, {}).seconds(), longest_tick_seconds);
    const double timeout = rules_->environment.timeout_seconds;
    for (auto& [id, playing] : playing_) {
      if (playing.episode->has_open_call() || !playing.idle_since) playing.idle_since = clock_;
      const double idle = clock_ - *playing.idle_since;
      if (playing.cancelled && idle > cancel_seconds) {
        process_.kill(id, fmt::format("did not give up an episode that was silent for {} s", timeout));
      } else if (!playing.cancelled && idle > timeout) {
        playing.cancelled = true;
        playing.idle_since = clock_;
        keys_.erase(playing.key);
        process_.cancel(id);
      }
    }
  }

 private:
  struct Playing {
    std::shared_ptr<AgentEpisode> episode;
    std::string key;
    std::optional<double> idle_since;  ///< Empty until the first tick after it was last active.
    bool cancelled = false;
  };

  struct Waiting {
    std::uint64_t id = 0;
    ChatCall::OnSampled then;
    ChatCall::OnRefused otherwise;
  };

  void handle(const std::string& key, ApiRequest request, const Respond& respond) {
    const auto found = keys_.find(key);
    if (found == keys_.end()) throw unknown_key_error();
    if (!request.samples()) {
      respond(models_response(request.route, {request.route == ApiRoute::model ? request.model : rules_->model_name}));
      return;
    }
    const std::uint64_t id = found->second;
    ChatCall::Plan plan = playing_.at(id).episode->plan_call(std::move(request));
    has_worked_ = true;
    plan.generate = [this, id](SampleRequest sample, ChatCall::OnSampled then, ChatCall::OnRefused otherwise) {
      waiting_.emplace(++requests_, Waiting{.id = id, .then = std::move(then), .otherwise = std::move(otherwise)});
      emit(AgentRequest{.id = id, .number = requests_, .sample = std::move(sample)});
    };
    plan.respond = [this, id, respond](HttpResponse response) {
      if (const auto playing = playing_.find(id); playing != playing_.end()) playing->second.idle_since.reset();
      respond(std::move(response));
    };
    ChatCall::start(model_, std::move(plan));
  }

  void on_reply(std::uint64_t id, const nlohmann::ordered_json& reply) {
    has_worked_ = true;
    const Playing& playing = playing_.at(id);
    end(playing.cancelled ? playing.episode->fail(timeout_cause()) : playing.episode->finish(reply));
  }

  void on_loss(const std::set<std::uint64_t>& ids, const std::string& cause) {
    for (const std::uint64_t id : ids) {
      const Playing& playing = playing_.at(id);
      AgentEnding ending = playing.episode->fail(playing.cancelled ? timeout_cause() + "; " + cause : cause);
      ending.never_worked = !has_worked_;
      end(std::move(ending));
    }
  }

  [[nodiscard]] std::string timeout_cause() const {
    return fmt::format("the agent neither called the model nor ended for environment.timeout_seconds ({} s)",
                       rules_->environment.timeout_seconds);
  }

  void end(AgentEnding ending) {
    const Playing playing = std::move(playing_.extract(ending.id).mapped());
    keys_.erase(playing.key);
    for (auto next = waiting_.begin(); playing.episode->has_open_call() && next != waiting_.end();) {
      const auto current = next++;
      if (current->second.id == ending.id) waiting_.extract(current).mapped().otherwise(unknown_key_error());
    }
    emit(std::move(ending));
  }

  void emit(AgentEvent event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    emitted_.notify_one();
  }

  std::shared_ptr<const EpisodeRules> rules_;
  ChatModel model_;
  HttpServer server_;
  std::string base_url_;

  std::map<std::uint64_t, Playing> playing_;
  std::unordered_map<std::string, std::uint64_t> keys_;
  std::map<std::uint64_t, Waiting> waiting_;  ///< For the generator, by the request's number.
  std::uint64_t requests_ = 0;
  bool has_worked_ = false;
  double clock_ = 0;
  Stopwatch since_tick_;

  std::mutex mutex_;
  std::condition_variable_any emitted_;
  std::vector<AgentEvent> events_;

  AgentProcess process_;
  std::jthread serving_;  ///< Last, so that it stops first.
};

AgentGateway::AgentGateway(std::shared_ptr<const EpisodeRules> rules, const std::string& address)
    : endpoint_(std::make_unique<Endpoint>(std::move(rules), address)) {}

AgentGateway::~AgentGateway() = default;

void AgentGateway::start(AgentStart start) {
  endpoint_->post([endpoint = endpoint_.get(), given = std::move(start)] { endpoint->open(given); });
}

void AgentGateway::deliver(std::uint64_t number, SampledGroup group) {
  endpoint_->post([endpoint = endpoint_.get(), number, sampled = std::move(group)]() mutable {
    endpoint->on_sampled(number, std::move(sampled));
  });
}

std::vector<AgentEvent> AgentGateway::wait() {
  return endpoint_->wait();
}

}  // namespace troupe
