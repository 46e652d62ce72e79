#include "pipelines/run_folder/step_lines.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

namespace troupe {
namespace {

constexpr std::int64_t block_bytes = 1 << 20;

/// A kill tears the last line, and a power cut can leave zeros in any that were not synced.
std::optional<std::int64_t> step_of(std::string_view line) {
  if (!line.ends_with('\n') || line.find('\0') != std::string_view::npos) return std::nullopt;
  const auto object = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = object.find("step");
  if (step == object.end() || !step->is_number_integer()) return std::nullopt;
  return step->get<std::int64_t>();
}

}  // namespace

std::optional<StepLine> last_line_up_to(const std::filesystem::path& file, std::int64_t step) {
  if (step < 0 || !std::filesystem::exists(file)) return std::nullopt;
  std::ifstream stream(file, std::ios::binary);
  auto unread = static_cast<std::int64_t>(std::filesystem::file_size(file));
  std::string tail;  // From `unread` to the lines that have been ruled out.
  while (unread > 0 || !tail.empty()) {
    const std::size_t newline = tail.size() < 2 ? std::string::npos : tail.rfind('\n', tail.size() - 2);
    if (newline == std::string::npos && unread > 0) {
      std::string block(static_cast<std::size_t>(std::min(unread, block_bytes)), '\0');
      unread -= std::ssize(block);
      if (!stream.seekg(unread).read(block.data(), std::ssize(block))) {
        throw std::system_error(errno, std::generic_category(), file.string() + ": cannot be read");
      }
      tail.insert(0, block);
      continue;
    }
    const std::size_t begin = newline == std::string::npos ? 0 : newline + 1;
    if (const auto found = step_of(std::string_view(tail).substr(begin)); found && *found <= step) {
      return StepLine{.step = *found,
                      .begin = unread + static_cast<std::int64_t>(begin),
                      .end = unread + std::ssize(tail),
                      .text = tail.substr(begin)};
    }
    tail.resize(begin);
  }
  return std::nullopt;
}

}  // namespace troupe
