#include "engines/scripts/json_lines_child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <optional>
#include <utility>

#include "engines/scripts/caller_gone.h"
#include "engines/scripts/kept_command.h"
#include "engines/scripts/python_helpers.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/support/secrets.h"
#include "engines/support/trim.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;

constexpr int tick_ms = 20;
constexpr std::size_t tail_bytes = 2000;
constexpr std::int64_t max_logged_lines = 100;
constexpr int max_nesting = 64;
constexpr double seconds_to_leave = 1.0;
/// A longer gap between two polls means that the run was suspended, and does not count towards the child's timeout.
constexpr double longest_gap_seconds = 1.0;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Such a command stands for a function of the Python package's caller. Its last word starts with that one's name.
bool is_relay(const std::vector<std::string>& command) {
  return std::ranges::count(command, "troupe_relay") > 0;
}

/// The program and its script. Other arguments may hold secrets.
std::string short_name(const std::vector<std::string>& command) {
  if (is_relay(command)) return "`" + command.back().substr(0, command.back().find('.')) + "`";
  const bool has_script = command.size() > 1 && (command[1].ends_with(".py") || command[1].ends_with(".sh"));
  return "`" + command.front() + (has_script ? " " + command[1] : "") + "`";
}

/// A Python dict that was printed by accident starts with {' instead.
bool is_reply(std::string_view line) {
  return trimmed(line).starts_with('{') && !trimmed(line).starts_with("{'");
}

/// ASCII alone, so that neither the child's locale nor its idea of a line's end matters.
std::string request_line(const Json& request) {
  return request.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

/// Splits what arrives on a pipe into lines.
class LineReader {
 public:
  explicit LineReader(Pipe& pipe) : pipe_(pipe) {}

  /// False if nothing had arrived.
  bool read() {
    std::array<char, 65536> chunk;
    const ssize_t size = ::read(pipe_.reader.get(), chunk.data(), chunk.size());
    if (size < 0) return false;
    if (size == 0) pipe_.reader.close();
    buffer_.append(size == 0 ? std::string_view("\n") : std::string_view(chunk.data(), size));
    return true;
  }

  /// A line that is still unfinished is returned as it is once it is longer than `longest`.
  std::optional<std::string> next(std::size_t longest) {
    const std::size_t end = buffer_.find('\n', searched_);
    searched_ = buffer_.size();
    if (end == std::string::npos && buffer_.size() <= longest) return std::nullopt;
    std::string line = buffer_.substr(0, end);
    buffer_.erase(0, line.size() + 1);
    searched_ = 0;
    return line;
  }

 private:
  Pipe& pipe_;
  std::string buffer_;
  std::size_t searched_ = 0;
};

}  // namespace

Json parse_reply(std::string_view text) {
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > max_nesting)
      throw std::runtime_error(fmt::format("replied with JSON over {} levels deep", max_nesting));
    return true;
  };
  Json reply = Json::parse(text, shallow, /*allow_exceptions=*/false);
  if (reply.is_object()) return reply;
  throw std::runtime_error(fmt::format("replied '{}', which is not a JSON object (JSON has no NaN or Infinity)",
                                       repair_utf8(mask_secrets(trimmed(text)).substr(0, 200))));
}

std::optional<std::string> unknown_key(const Json& value, std::initializer_list<std::string_view> known) {
  if (!value.is_object()) return std::nullopt;
  for (const auto& item : value.items()) {
    if (std::ranges::count(known, item.key()) > 0) continue;
    return fmt::format("the unknown key \"{}\" (the keys are {})", item.key(), fmt::join(known, ", "));
  }
  return std::nullopt;
}

/// One process of the program. Throws std::runtime_error, with text that is meant to follow the program's name.
class JsonLinesChild::Session {
 public:
  Session(const std::vector<std::string>& command, const std::filesystem::path& folder, const Scripts& scripts)
      : name_(short_name(command)),
        helpers_(scripts),
        command_(command, folder, scripts),
        process_(start_program(command_.words(), folder,
                               {stdin_.reader.get(), stdout_.writer.get(), stderr_.writer.get()},
                               helpers_.descriptor())) {
    stdout_.writer.close();
    stderr_.writer.close();
    for (const Descriptor* end : {&stdin_.writer, &stdout_.reader, &stderr_.reader})
      ::fcntl(end->get(), F_SETFL, O_NONBLOCK);
  }

  std::string exchange(std::string_view unsent, double timeout_seconds) {
    listen();
    if (!replies_.empty()) throw std::runtime_error("replied without being asked; write one line for each request");
    double waited = 0.0;
    while (true) {
      const Clock::time_point start = Clock::now();
      throw_if_interrupted();
      // Poll for the exit first, so that all of the child's output is read before its exit is reported.
      const std::optional<ExitStatus> ending = process_->poll();
      unsent.remove_prefix(write_some(unsent));
      const bool heard = listen();
      if (replies_.size() > 1) throw std::runtime_error("replied twice; write one line for each request");
      if (!replies_.empty() && !unsent.empty()) throw std::runtime_error("replied before it had read the request");
      if (!replies_.empty()) return std::move(take_replies().front());
      if (ending && !heard) fail_for_exit(*ending);
      if (waited > timeout_seconds) throw std::runtime_error(fmt::format("did not reply within {} s", timeout_seconds));
      if (!heard) wait(!unsent.empty());
      waited += std::min(seconds_since(start), longest_gap_seconds);
    }
  }

  void queue(const std::string& line) { queued_ += line; }

  std::vector<std::string> converse(int wake) {
    wait(!queued_.empty(), wake);
    const std::optional<ExitStatus> ending = process_->poll();
    queued_.erase(0, write_some(queued_));
    if (!listen() && ending) fail_for_exit(*ending);
    return replies_.empty() ? std::vector<std::string>() : take_replies();
  }

  void let_leave() {
    stdin_.writer.close();
    for (const Clock::time_point start = Clock::now(); seconds_since(start) < seconds_to_leave;) {
      const bool ended = process_->poll().has_value();
      if (listen()) continue;
      if (ended) break;
      wait(false);
    }
    log_printed();
  }

  /// It is 0 for as long as the child runs.
  [[nodiscard]] int exit_code() const { return process_->poll().value_or(ExitStatus()).code; }

  [[nodiscard]] std::string last_printed() const {
    return printed_.empty() ? "" : fmt::format("; the last that it printed:\n{}", fmt::join(printed_, "\n"));
  }

 private:
  std::size_t write_some(std::string_view text) {
    const ssize_t sent =
        text.empty() ? 0 : std::max<ssize_t>(0, ::write(stdin_.writer.get(), text.data(), text.size()));
    bytes_sent_ += sent;
    return static_cast<std::size_t>(sent);
  }

  std::vector<std::string> take_replies() {
    command_.remove_copies();
    log_printed();
    return std::exchange(replies_, {});
  }

  [[noreturn]] void fail_for_exit(ExitStatus ending) const {
    throw std::runtime_error(describe_exit(ending) + " without replying" + why_it_left(describe_exit(ending)));
  }

  [[nodiscard]] std::string why_it_left(const std::string& ending) const {
    if (ending != "exited with status 0" || has_begun_reading()) return "";
    return ", and never read a request; a Python script must end by calling troupe_reward.serve(FUNCTION) or "
           "troupe_environment.serve(CLASS), or a function of troupe_agent or troupe_algorithm";
  }

  void wait(bool to_write, int wake = -1) const {
    std::array<pollfd, 4> streams{{{.fd = to_write ? stdin_.writer.get() : -1, .events = POLLOUT},
                                   {.fd = stdout_.reader.get(), .events = POLLIN},
                                   {.fd = stderr_.reader.get(), .events = POLLIN},
                                   {.fd = wake, .events = POLLIN}}};
    ::poll(streams.data(), streams.size(), tick_ms);
  }

  /// Until the child reads its input it is still starting, and even JSON output is a library's log line, not a reply.
  [[nodiscard]] bool has_begun_reading() const {
    int unread = 0;
    return ::ioctl(stdin_.reader.get(), FIONREAD, &unread) != 0 || unread < bytes_sent_;
  }

  /// False if nothing had arrived.
  bool listen() {
    const bool heard_output = output_.read();
    while (std::optional<std::string> line = output_.next(max_reply_bytes)) {
      if (line->size() > max_reply_bytes) {
        throw std::runtime_error(fmt::format("wrote a line of over {} MiB", max_reply_bytes >> 20U));
      }
      if (!is_reply(*line) || !has_begun_reading()) {
        note(*line);
      } else {
        replies_.push_back(std::move(*line));
      }
    }
    const bool heard_errors = errors_.read();
    while (const std::optional<std::string> line = errors_.next(tail_bytes)) note(*line);
    return heard_output || heard_errors;
  }

  void note(std::string_view line) {
    if (trimmed(line).empty()) return;
    printed_bytes_ += printed_.emplace_back(repair_utf8(mask_secrets(line).substr(0, tail_bytes))).size();
    while (printed_.size() > 1 && printed_bytes_ > tail_bytes) log_oldest();
  }

  void log_printed() {
    while (!printed_.empty()) log_oldest();
  }

  void log_oldest() {
    const std::string line = std::move(printed_.front());
    printed_.pop_front();
    printed_bytes_ -= line.size();
    static std::atomic<std::int64_t> lines_seen = 0;
    const std::int64_t number = ++lines_seen;
    if (number <= max_logged_lines) spdlog::info("{} printed: {}", name_, line);
    if (number == max_logged_lines) spdlog::info("what child processes print is shown only in errors from now on");
  }

  std::string name_;
  PythonArchive helpers_;
  KeptCommand command_;
  Pipe stdin_;  ///< This process keeps both its ends, so that a write never raises SIGPIPE.
  Pipe stdout_;
  Pipe stderr_;
  std::unique_ptr<Subprocess> process_;
  LineReader output_{stdout_};
  LineReader errors_{stderr_};
  std::string queued_;
  std::vector<std::string> replies_;
  /// Output that is not yet logged. It is held until the call ends, so a traceback is not both logged and in the error.
  std::deque<std::string> printed_;
  std::size_t printed_bytes_ = 0;
  std::int64_t bytes_sent_ = 0;
};

JsonLinesChild::JsonLinesChild(std::vector<std::string> command, std::filesystem::path folder, Scripts scripts)
    : command_(std::move(command)), folder_(std::move(folder)), scripts_(std::move(scripts)) {
  check_command_files(command_, folder_, scripts_);
}

JsonLinesChild::~JsonLinesChild() {
  try {
    if (session_) session_->let_leave();
  } catch (const std::runtime_error& error) {
    spdlog::debug("{} {}", short_name(command_), error.what());
  }
}

Json JsonLinesChild::call(const Json& request, double timeout_seconds) {
  const std::string line = request_line(request);
  if (!session_) session_ = std::make_unique<Session>(command_, folder_, scripts_);
  try {
    return parse_reply(session_->exchange(line, timeout_seconds));
  } catch (const Interrupted&) {
    session_.reset();
    throw;
  } catch (const std::runtime_error& error) {
    if (!is_relay(command_) || session_->exit_code() != EX_TEMPFAIL) fail(error.what());
    session_.reset();
    throw CallerGone(short_name(command_) + " ended with the Python that held it");
  }
}

void JsonLinesChild::send(const Json& request) {
  if (!session_) session_ = std::make_unique<Session>(command_, folder_, scripts_);
  session_->queue(request_line(request));
}

std::vector<Json> JsonLinesChild::receive(int wake) try {
  std::vector<Json> replies;
  if (session_) {
    for (const std::string& line : session_->converse(wake)) replies.push_back(parse_reply(line));
  } else {
    pollfd woken{.fd = wake, .events = POLLIN};
    ::poll(&woken, 1, tick_ms);
  }
  return replies;
} catch (const std::runtime_error& error) {
  fail(error.what());
}

HelperDescription JsonLinesChild::describe(double timeout_seconds) try {
  if (!uses_python_helper(scripts_) && !is_relay(command_)) return {};
  const Json reply = call({{"call", "describe"}}, timeout_seconds);
  if (reply.value("refuses", false)) throw InputError(reply.value("error", ""));
  return {.columns = reply.value("columns", HelperDescription().columns),
          .scores_singly = reply.value("singly", false)};
} catch (const ChildError&) {
  return {};
}

void JsonLinesChild::fail(const std::string& what) {
  const std::string printed = session_ ? session_->last_printed() : "";
  session_.reset();
  throw ChildError(short_name(command_) + " " + mask_secrets(what) + printed);
}

}  // namespace troupe
