#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// Reads whole lines from anywhere in a file that someone else may be growing or cutting back.
class LineFile {
 public:
  /// Takes a line's offset and its text without the newline. Returns whether to go on.
  using Visit = std::function<bool(std::int64_t, std::string_view)>;

  /// A missing file is an empty one. Throws std::system_error.
  explicit LineFile(const std::filesystem::path& path);
  ~LineFile();
  LineFile(const LineFile&) = delete;
  LineFile& operator=(const LineFile&) = delete;

  /// Where the last whole line ended when the file was opened.
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Where the line that holds `offset` starts, or `size()`.
  [[nodiscard]] std::int64_t line_start(std::int64_t offset) const;
  [[nodiscard]] std::string line_at(std::int64_t begin) const;

  /// `begin` and `end` are where lines start.
  void forwards(std::int64_t begin, std::int64_t end, const Visit& visit) const;
  void backwards(std::int64_t begin, std::int64_t end, const Visit& visit) const;

 private:
  /// Empty if the file no longer holds all of it.
  [[nodiscard]] std::string read(std::int64_t begin, std::int64_t end) const;

  int descriptor_;
  std::int64_t size_ = 0;
};

/// The finite number that `text` starts with, after any colon and spaces.
std::optional<double> leading_number(std::string_view text);

/// The value of `quoted_key` in a line of JSON, without parsing the rest.
std::optional<double> number_in_line(std::string_view line, std::string_view quoted_key);

}  // namespace troupe
