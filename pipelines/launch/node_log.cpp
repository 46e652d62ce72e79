#include "pipelines/launch/node_log.h"

#include <fcntl.h>
#include <poll.h>

#include <utility>

#include "engines/support/secrets.h"
#include "engines/text/unicode/printable.h"

namespace troupe {
namespace {

constexpr std::size_t node_log_tail_bytes = 4000;
/// A pipe holds this much, so one read empties it. It also bounds a line.
constexpr std::size_t pipe_bytes = 1 << 16;
/// A daemon that cluster.setup left behind may keep the pipe open for ever.
constexpr int stop_check_ms = 100;

}  // namespace

NodeLog::NodeLog(const std::filesystem::path& path) : file_(path) {
  ::fcntl(pipe_.reader.get(), F_SETFL, O_NONBLOCK);
  copier_ = std::jthread([this](const std::stop_token& stop) {
    pollfd waiting{.fd = pipe_.reader.get(), .events = POLLIN};
    while (!stop.stop_requested() && copy_waiting()) ::poll(&waiting, 1, stop_check_ms);
  });
}

NodeLog::~NodeLog() {
  copier_ = {};
  copy_waiting();
  if (!unfinished_.empty()) record(std::move(unfinished_));
}

bool NodeLog::copy_waiting() {
  const std::scoped_lock lock(mutex_);
  std::string bytes(pipe_bytes, '\0');
  const ssize_t count = ::read(pipe_.reader.get(), bytes.data(), bytes.size());
  if (count <= 0) return count < 0;
  for (const char letter : std::string_view(bytes.data(), static_cast<std::size_t>(count))) {
    if (letter != '\n') unfinished_ += letter;
    if (letter == '\n' || unfinished_.size() == pipe_bytes) record(std::exchange(unfinished_, {}));
  }
  return true;
}

void NodeLog::record(std::string line) {
  if (line.ends_with('\r')) line.pop_back();
  // Under `set -x` the shell shows the values that cluster.setup has read on its host.
  if (line.starts_with('+')) register_command_secrets(line);
  line = loggable(line) + '\n';
  tail_ += line;
  if (tail_.size() > node_log_tail_bytes) tail_.erase(0, tail_.size() - node_log_tail_bytes);
  try {
    file_.append(line);
  } catch (const std::system_error&) {
    return;  // A full disk must not stop the node.
  }
}

std::string NodeLog::tail() {
  copy_waiting();
  const std::scoped_lock lock(mutex_);
  return tail_ + loggable(unfinished_);
}

}  // namespace troupe
