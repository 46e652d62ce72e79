#include "pipelines/monitor/line_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <system_error>

namespace troupe {
namespace {

constexpr std::size_t none = std::string_view::npos;
constexpr std::int64_t first_chunk = 4096;

/// A probe reads little, and a scan soon reads much at a time.
std::int64_t next_chunk(std::int64_t chunk) {
  return std::min<std::int64_t>(2 * chunk, 1'000'000);
}

}  // namespace

LineFile::LineFile(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    if (errno == ENOENT) return;
    throw std::system_error(errno, std::generic_category(), path.string() + ": cannot be read");
  }
  size_ = std::max<std::int64_t>(0, ::lseek(descriptor_, 0, SEEK_END));
  size_ = line_start(size_);
}

LineFile::~LineFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t LineFile::line_start(std::int64_t offset) const {
  std::int64_t end = std::min(offset, size_);
  for (std::int64_t chunk = first_chunk; end > 0; chunk = next_chunk(chunk)) {
    const std::int64_t begin = std::max<std::int64_t>(0, end - chunk);
    const std::string text = read(begin, end);
    if (text.empty()) break;
    if (const std::size_t found = text.rfind('\n'); found != none) return begin + static_cast<std::int64_t>(found) + 1;
    end = begin;
  }
  return 0;
}

std::string LineFile::line_at(std::int64_t begin) const {
  std::string found;
  forwards(begin, size_, [&](std::int64_t, std::string_view line) {
    found = line;
    return false;
  });
  return found;
}

void LineFile::forwards(std::int64_t begin, std::int64_t end, const Visit& visit) const {
  for (std::int64_t chunk = first_chunk; begin < end;) {
    const std::int64_t stop = std::min(end, begin + chunk);
    const std::string text = read(begin, stop);
    std::string_view rest = text;
    for (std::size_t length = rest.find('\n'); length != none; length = rest.find('\n')) {
      if (!visit(begin, rest.substr(0, length))) return;
      rest.remove_prefix(length + 1);
      begin += static_cast<std::int64_t>(length) + 1;
    }
    if (text.empty() || stop == end) return;
    chunk = rest.size() == text.size() ? 2 * chunk : next_chunk(chunk);
  }
}

void LineFile::backwards(std::int64_t begin, std::int64_t end, const Visit& visit) const {
  for (std::int64_t chunk = first_chunk; begin < end; chunk = next_chunk(chunk)) {
    const std::int64_t start = std::max(begin, line_start(end - chunk));
    const std::string text = read(start, end);
    if (text.empty()) return;
    for (std::string_view rest = text; !rest.empty();) {
      rest.remove_suffix(1);
      const std::size_t first = rest.rfind('\n') + 1;  // 0 if there is none.
      if (!visit(start + static_cast<std::int64_t>(first), rest.substr(first))) return;
      rest = rest.substr(0, first);
    }
    end = start;
  }
}

std::string LineFile::read(std::int64_t begin, std::int64_t end) const {
  std::string text(static_cast<std::size_t>(end - begin), '\0');
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t count =
        ::pread(descriptor_, text.data() + done, text.size() - done, begin + static_cast<std::int64_t>(done));
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      return {};
    }
  }
  return text;
}

std::optional<double> leading_number(std::string_view text) {
  while (text.starts_with(':') || text.starts_with(' ')) text.remove_prefix(1);
  double value = 0.0;
  const bool parsed = std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return parsed && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::optional<double> number_in_line(std::string_view line, std::string_view quoted_key) {
  // Within a string every quote is escaped, so only a key can be followed by a bare quote and a colon.
  for (std::size_t at = line.find(quoted_key); at != none; at = line.find(quoted_key, at + 1)) {
    const std::string_view rest = line.substr(at + quoted_key.size());
    if (rest.starts_with(':')) return leading_number(rest);
  }
  return std::nullopt;
}

}  // namespace troupe
