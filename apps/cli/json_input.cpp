#include "apps/cli/json_input.h"

#include <nlohmann/json.hpp>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

/// Limits nesting, because copying and rendering a JSON value are recursive.
bool limit_depth(int depth, nlohmann::ordered_json::parse_event_t /*event*/, const nlohmann::ordered_json& /*value*/) {
  if (depth > 100) throw InputError("is nested over 100 levels deep; flatten it");
  return true;
}

nlohmann::ordered_json parse_object(const std::string& line) {
  try {
    auto object = nlohmann::ordered_json::parse(line, limit_depth);
    if (!object.is_object()) throw InputError("is not a JSON object; put one {...} on each line");
    return object;
  } catch (const nlohmann::json::exception& error) {
    throw InputError(std::string("is not valid JSON; put one object on each line, in UTF-8: ") + error.what());
  }
}

}  // namespace

bool JsonInput::next(bool wait, const Handler& handle) {
  while (const auto line = next_line(wait)) {
    ++line_number_;
    if (line->find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      handle(parse_object(*line));
    } catch (const InputError& error) {
      throw InputError("standard input, line " + std::to_string(line_number_) + ": " + error.what());
    }
    return true;
  }
  return false;
}

std::optional<std::string> JsonInput::next_line(bool wait) {
  std::size_t end = buffer_.find('\n', begin_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(begin_, 0));
    const std::size_t searched = buffer_.size();
    if (!fill(wait)) return std::nullopt;
    end = buffer_.find('\n', searched);
  }
  const std::size_t begin = std::exchange(begin_, end + 1);
  return buffer_.substr(begin, end - begin);
}

bool JsonInput::fill(bool wait) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (ended_ || ::poll(&input, 1, wait ? -1 : 0) == 0) return false;
  std::array<char, 65536> chunk{};
  const ssize_t size = ::read(STDIN_FILENO, chunk.data(), chunk.size());
  if (size < 0) throw InputError("standard input cannot be read: " + std::generic_category().message(errno));
  ended_ = size == 0;
  buffer_.append(ended_ ? std::string_view("\n")
                        : std::string_view(chunk.data(), size));  // The last line may lack a newline.
  return true;
}

}  // namespace troupe
