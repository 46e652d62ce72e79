#include "engines/agents/agent_process.h"

#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "engines/support/error.h"

namespace troupe {

AgentProcess::AgentProcess(const EnvironmentSettings& settings, OnReply on_reply, OnLoss on_loss)
    : child_(settings.command, settings.folder, settings.scripts),
      on_reply_(std::move(on_reply)),
      on_loss_(std::move(on_loss)),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an event descriptor"),
      thread_([this](const std::stop_token& token) { run(token); }) {}

void AgentProcess::play(std::uint64_t id, nlohmann::ordered_json request) {
  push([this, id, line = std::move(request)] {
    playing_.insert(id);
    last_id_ = std::max(last_id_, id);
    child_.send(line);
  });
}

void AgentProcess::cancel(std::uint64_t id) {
  push([this, id] {
    if (playing_.contains(id)) child_.send({{"call", "cancel"}, {"id", id}});
  });
}

void AgentProcess::kill(std::uint64_t id, const std::string& why) {
  push([this, id, why] {
    if (playing_.contains(id)) child_.fail(why);
  });
}

void AgentProcess::push(std::function<void()> order) {
  const std::scoped_lock lock(mutex_);
  orders_.push_back(std::move(order));
  ::eventfd_write(wake_.get(), 1);
}

void AgentProcess::run(const std::stop_token& token) {
  const std::stop_callback on_stop(token, [this] { ::eventfd_write(wake_.get(), 1); });
  while (!token.stop_requested()) {
    guard([this] {
      for (nlohmann::ordered_json& reply : child_.receive(wake_.get())) take(std::move(reply));
    });
    carry_out_orders();
  }
}

void AgentProcess::carry_out_orders() {
  std::vector<std::function<void()>> orders;
  {
    const std::scoped_lock lock(mutex_);
    eventfd_t count = 0;
    ::eventfd_read(wake_.get(), &count);
    orders.swap(orders_);
  }
  for (const std::function<void()>& order : orders) guard(order);
}

void AgentProcess::take(nlohmann::ordered_json reply) {
  const nlohmann::ordered_json given = reply.value("id", nlohmann::ordered_json());
  if (!given.is_number_unsigned() || given.get<std::uint64_t>() > last_id_) {
    child_.fail(R"(replied without the "id" of an episode)");
  }
  reply.erase("id");
  // An episode that ends just as it is cancelled may be answered twice.
  if (const auto id = given.get<std::uint64_t>(); playing_.erase(id) > 0) on_reply_(id, std::move(reply));
}

void AgentProcess::guard(const std::function<void()>& work) try { work(); } catch (const std::exception& error) {
  if (playing_.empty()) spdlog::warn("between episodes, {}", error.what());
  on_loss_(std::exchange(playing_, {}), error.what());
}

std::vector<std::string> agent_columns(const EnvironmentSettings& settings) {
  if (settings.command.empty()) throw InputError("names no program; give one, such as [python3, my_agent.py]");
  return JsonLinesChild(settings.command, settings.folder, settings.scripts).describe(settings.timeout_seconds).columns;
}

}  // namespace troupe
