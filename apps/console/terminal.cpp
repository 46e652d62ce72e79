#include "apps/console/terminal.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>

namespace troupe {
namespace {

constexpr const char* erase_line = "\r\x1b[K";

std::mutex screen_mutex;
std::string status_line;

std::size_t columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class TerminalSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    std::string line = loggable({message.payload.data(), message.payload.size()}) + '\n';
    if (message.level >= spdlog::level::warn)
      line.insert(0, message.level == spdlog::level::warn ? "warning: " : "error: ");
    const std::scoped_lock lock(screen_mutex);
    if (!status_line.empty()) line = erase_line + line + status_line;
    std::fputs(line.c_str(), stderr);
  }

  void flush_() override {}  // Standard error is unbuffered.
};

}  // namespace

void print_result(std::string_view text) {
  if (std::fputs(printable(text).c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "standard output cannot be written");
  }
}

void log_to_terminal() {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("", std::make_shared<TerminalSink>()));
}

bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void show_status(const std::string& text) {
  const std::scoped_lock lock(screen_mutex);
  status_line = text.substr(0, columns() - 1);  // A line that wraps cannot be erased.
  std::fputs((erase_line + status_line).c_str(), stderr);
}

}  // namespace troupe
