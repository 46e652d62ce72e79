#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace troupe {

/// Reads text a piece at a time, as UTF-8 without a byte-order mark. Calls throw InputError, without the file's name.
class TextStream {
 public:
  /// Returns the next bytes, or an empty string at the end.
  using Source = std::function<std::string()>;
  static constexpr int end = -1;

  explicit TextStream(Source source);

  /// The next `size` bytes, or all that are left, without taking them.
  std::string_view ahead(std::size_t size);

  int peek() { return position_ < buffer_.size() || refill() ? static_cast<unsigned char>(buffer_[position_]) : end; }

  /// CR and CRLF are taken as one '\n'.
  int take() {
    int byte = peek();
    if (byte != end) ++position_;
    if (byte == '\r') {
      if (peek() == '\n') ++position_;
      byte = '\n';
    }
    if (byte == '\n') ++line_;
    return byte;
  }

  /// Takes some bytes of the current line, or none at its end. The view is valid until the next call.
  std::string_view take_within_line();

  /// The line number of the next byte, from 1.
  [[nodiscard]] std::size_t line() const { return line_; }

 private:
  bool refill();

  Source source_;
  std::string buffer_;
  std::size_t position_ = 0;
  std::size_t line_ = 1;
};

/// A file's or a pipe's bytes, inflated if they are gzipped.
TextStream::Source file_source(const std::string& path);

TextStream::Source string_source(std::string bytes);

/// Throws InputError if the row that starts on `line` has grown too long.
void limit_row(std::size_t bytes, std::size_t line);

}  // namespace troupe
