#include "engines/data/text_stream.h"

#include <spdlog/fmt/fmt.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "engines/data/raw_row.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/text/unicode/utf16.h"

namespace troupe {
namespace {

using namespace std::string_view_literals;

constexpr unsigned piece_bytes = 1U << 18U;
constexpr std::size_t max_utf16_bytes = 1U << 30U;
/// A guard against gzip bombs. Text compresses about fourfold, and a file of one repeated row some hundredfold.
constexpr z_off_t max_inflation = 500;
constexpr z_off_t inflated_freely = 256 << 20;

std::string read_piece(gzFile file) {
  throw_if_interrupted();
  std::string piece(piece_bytes, '\0');
  const int size = gzread(file, piece.data(), piece_bytes);
  int status = Z_OK;
  gzerror(file, &status);
  if (status == Z_ERRNO) throw InputError("cannot be read: " + std::generic_category().message(errno));
  if (status != Z_OK) throw InputError("is a gzip file that is damaged or cut short; copy or download it again");
  if (gztell(file) > inflated_freely && gzoffset(file) > 0 && gztell(file) / gzoffset(file) > max_inflation) {
    throw InputError(fmt::format("inflates more than {}-fold; if that is right, decompress it first", max_inflation));
  }
  piece.resize(static_cast<std::size_t>(size));
  return piece;
}

}  // namespace

TextStream::TextStream(Source source) : source_(std::move(source)) {
  const std::string_view start = ahead(4);
  if (start == "\xff\xfe\0\0"sv || start == "\0\0\xfe\xff"sv) throw InputError("is UTF-32; save it as UTF-8");
  if (start.starts_with("\xef\xbb\xbf")) position_ = 3;
  if (!is_utf16(start)) return;
  if (ahead(max_utf16_bytes + 1).size() > max_utf16_bytes)
    throw InputError("is over 1 GiB of UTF-16; save it as UTF-8");
  std::optional<std::string> text = as_utf8(std::move(buffer_));
  if (!text) throw InputError("is damaged UTF-16; save it as UTF-8");
  buffer_ = std::move(*text);
}

bool TextStream::refill() {
  const std::string piece = source_ ? source_() : "";
  if (piece.empty()) source_ = nullptr;
  buffer_.erase(0, std::exchange(position_, 0));
  buffer_ += piece;
  return !piece.empty();
}

std::string_view TextStream::ahead(std::size_t size) {
  while (buffer_.size() - position_ < size && refill()) {
  }
  return std::string_view(buffer_).substr(position_, size);
}

std::string_view TextStream::take_within_line() {
  if (peek() == end) return {};
  const std::string_view rest = std::string_view(buffer_).substr(position_);
  const auto line_end = std::ranges::find_if(rest, [](char byte) { return byte == '\n' || byte == '\r'; });
  const std::string_view piece(rest.begin(), line_end);
  position_ += piece.size();
  return piece;
}

TextStream::Source file_source(const std::string& path) {
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (opened == nullptr) throw InputError("cannot be read: " + std::generic_category().message(errno));
  return [file = std::shared_ptr<gzFile_s>(opened, gzclose)] { return read_piece(file.get()); };
}

TextStream::Source string_source(std::string bytes) {
  return [rest = std::move(bytes)]() mutable { return std::exchange(rest, {}); };
}

void limit_row(std::size_t bytes, std::size_t line) {
  if (bytes <= max_row_bytes) return;
  throw InputError(fmt::format("the row that starts on line {} is over {} MiB; look for an unclosed quote or bracket",
                               line, max_row_bytes >> 20U));
}

}  // namespace troupe
