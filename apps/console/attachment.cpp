#include "apps/console/attachment.h"

#include <utility>

namespace troupe::console {
namespace {

constexpr double pulse_seconds = 0.25;
constexpr double slow_seconds = 1.0;
constexpr double notice_seconds = 10.0;

CommandReply try_command(RunLink& link, const Command& command) try {
  return link.command(command);
} catch (const NoAnswer& error) {
  return {.text = std::string(error.what()) + "; the run may yet take the command"};
} catch (const std::exception& error) {
  return {.text = error.what()};
}

}  // namespace

Attachment::Attachment(std::string run, RunLink status_link, RunLink records_link)
    : name(std::move(run)),
      has_folder(status_link.has_folder()),
      pulse(status_link.look()),
      status(std::move(status_link)),
      records(std::move(records_link)) {}

bool Attachment::refresh() {
  bool changed = status.deliver();
  changed = records.deliver() || changed;
  if (pulse_poll_.due(is_live(pulse.status.state) ? pulse_seconds : slow_seconds)) {
    status.ask(
        pulse_poll_, [](RunLink& link) { return link.look(); }, [this](Pulse latest) { pulse = std::move(latest); });
  }
  if (can_read() && history_poll_.due(asked_ == watched_ ? slow_seconds : 0.0)) {
    asked_ = watched_;
    records.ask(
        history_poll_, [metric = asked_](RunLink& link) { return link.records().history(metric); },
        [this](History latest) { history = std::move(latest); });
  }
  if (notice && !prompt && !is_sending() && notice_age_.seconds() > notice_seconds) notice.reset();
  for (const auto& other : others) changed = other->refresh() || changed;
  return changed;
}

void Attachment::watch(const std::string& metric) {
  watched_ = metric;
  for (const auto& other : others) other->watch(metric);
}

void Attachment::send(const Command& command) {
  ++unanswered_commands_;
  tell("sending the command…", Tone::faint);
  status.ask(
      command_poll_, [command](RunLink& link) { return try_command(link, command); },
      [this](const CommandReply& reply) {
        --unanswered_commands_;
        tell((reply.accepted ? "✓ " : "✗ ") + reply.text, reply.accepted ? Tone::good : Tone::bad);
      });
}

void Attachment::tell(const std::string& text, Tone tone) {
  notice.emplace(text, Style{.tone = tone});
  notice_age_ = {};
}

bool Attachment::can_read() const {
  return has_folder || is_live(pulse.status.state);
}

const std::string& Attachment::problem() const {
  return pulse_poll_.problem.empty() && can_read() ? history_poll_.problem : pulse_poll_.problem;
}

}  // namespace troupe::console
