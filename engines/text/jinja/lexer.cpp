#include "engines/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

bool has_at(std::string_view text, std::size_t index, std::string_view characters) {
  return index < text.size() && characters.find(text[index]) != npos;
}

std::size_t skip(std::string_view text, std::size_t index, std::string_view characters) {
  return std::min(text.find_first_not_of(characters, index), text.size());
}

std::size_t find_tag(std::string_view text) {
  std::size_t at = text.find('{');
  while (at != npos && !has_at(text, at + 1, "{%#")) at = text.find('{', at + 1);
  return std::min(at, text.size());
}

/// If `text` begins with a block tag that holds only `word`, the offset of that tag's closing delimiter.
std::optional<std::size_t> bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return std::nullopt;
  std::string_view rest = strip_left(text.substr(has_at(text, 2, "+-") ? 3 : 2));
  if (!rest.starts_with(word)) return std::nullopt;
  rest = strip_left(rest.substr(word.size()));
  if (!rest.substr(has_at(rest, 0, "+-") ? 1 : 0).starts_with("%}")) return std::nullopt;
  return text.size() - rest.size();
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() && {
    for (read_text(find_tag(rest_)); !rest_.empty(); read_text(find_tag(rest_))) {
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const auto closing = bare_tag(rest_, "raw")) {
        read_raw(*closing);
      } else {
        read_tag();
      }
    }
    emit(Lexeme::Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }
  void emit(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

  /// Reads the text before a tag, less the white space that the tag removes.
  void read_text(std::size_t size) {
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size);
    if (has_at(tag, 2, "-")) {
      text = strip_right(text);
    } else if (has_at(tag, 1, "%#") && !has_at(tag, 2, "+")) {
      const std::size_t line_begin = text.rfind('\n') + 1;
      if ((line_begin > 0 || at_line_start_) && strip_left(text.substr(line_begin)).empty()) {
        text = text.substr(0, line_begin);
      }
    }
    if (!text.empty()) emit(Lexeme::Kind::text, text);
    take(size);
  }

  void open_tag() { take(has_at(rest_, 2, "+-") ? 3 : 2); }

  /// Consumes a closing delimiter and the white space that it removes.
  void close_tag(bool trims_newline) {
    const char sign = has_at(rest_, 0, "+-") ? take(1).front() : ' ';
    take(2);
    if (sign == '-') skip_space();
    if (sign == ' ' && trims_newline && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    open_tag();
    const std::size_t end = rest_.find("#}");
    if (end == npos) fail_at(line_, "the comment is never closed");
    take(end > 0 && has_at(rest_, end - 1, "+-") ? end - 1 : end);
    close_tag(true);
  }

  void read_raw(std::size_t closing) {
    take(closing);
    close_tag(false);
    for (auto at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 1)) {
      if (const auto last_closing = bare_tag(rest_.substr(at), "endraw")) {
        read_text(at);
        take(*last_closing);
        close_tag(true);
        return;
      }
    }
    fail_at(line_, "'raw' is never closed");
  }

  void read_tag() {
    const bool block = rest_.starts_with("{%");
    const std::string_view closing = block ? "%}" : "}}";
    const int first_line = line_;
    emit(Lexeme::Kind::symbol, rest_.substr(0, 2));
    open_tag();
    int open_braces = 0;
    for (skip_space();; skip_space()) {
      if (rest_.empty()) fail_at(first_line, "the tag is never closed");
      const bool has_sign = has_at(rest_, 0, block ? "+-" : "-");
      if ((block || open_braces <= 0) && rest_.substr(has_sign ? 1 : 0).starts_with(closing)) break;
      open_braces += rest_.front() == '{' ? 1 : rest_.front() == '}' ? -1 : 0;
      read_word();
    }
    emit(Lexeme::Kind::symbol, closing);
    close_tag(block);
  }

  void read_word() {
    if (has_at(rest_, 0, decimal_digits)) {
      read_number();
    } else if (has_at(rest_, 0, name_characters)) {
      emit(Lexeme::Kind::name, take(skip(rest_, 0, name_characters)));
    } else if (has_at(rest_, 0, "'\"")) {
      read_string();
    } else if (rest_.starts_with("//") || rest_.starts_with("**") ||
               (has_at(rest_, 0, "=!<>") && has_at(rest_, 1, "="))) {
      emit(Lexeme::Kind::symbol, take(2));
    } else if (has_at(rest_, 0, "+-*/%~()[]{}<>=.:|,")) {
      emit(Lexeme::Kind::symbol, take(1));
    } else {
      fail_at(line_, "unexpected character '" + std::string(rest_.substr(0, first_character(rest_).size)) + "'");
    }
  }

  void read_number() {
    const auto skip_digits = [&](std::size_t index) { return skip(rest_, index, "0123456789_"); };
    const std::size_t whole = skip_digits(0);
    std::size_t size = whole;
    // In `rows.0.1` both numbers are indices.
    if (lexemes_.back().text != "." || lexemes_.back().kind != Lexeme::Kind::symbol) {
      if (has_at(rest_, size, ".") && has_at(rest_, size + 1, decimal_digits)) size = skip_digits(size + 1);
      const std::size_t exponent = size + (has_at(rest_, size + 1, "+-") ? 2 : 1);
      if (has_at(rest_, size, "eE") && has_at(rest_, exponent, decimal_digits)) size = skip_digits(exponent);
    }
    emit(size == whole ? Lexeme::Kind::integer : Lexeme::Kind::decimal, replace(take(size), "_", ""));
  }

  void read_string() {
    const int first_line = line_;
    const char quote = take(1).front();
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) fail_at(first_line, "the string is never closed");
      const char next = take(1).front();
      if (next == '\\') {
        read_escape(text);
      } else {
        text += next;
      }
    }
    take(1);
    lexemes_.push_back({Lexeme::Kind::string, std::move(text), first_line});
  }

  void read_escape(std::string& text) {
    if (const auto index = std::string_view("\\'\"abfnrtv").find(rest_.front()); index != npos) {
      take(1);
      text += "\\'\"\a\b\f\n\r\t\v"[index];
    } else if (has_at(rest_, 0, "xuU")) {
      const char letter = take(1).front();
      append_utf8(text, read_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if (const std::size_t size = skip(rest_.substr(0, 3), 0, "01234567"); size > 0) {
      append_utf8(text, read_code(size, 8));
    } else if (rest_.front() == '\n') {
      take(1);
    } else if (rest_.front() == 'N') {
      fail_at(line_, "named characters are not supported");
    } else {
      text += '\\';
    }
  }

  char32_t read_code(std::size_t size, int base) {
    const std::string_view spelling = take(size);
    std::uint32_t code = 0;
    const char* end = std::from_chars(spelling.data(), spelling.data() + spelling.size(), code, base).ptr;
    if (std::cmp_not_equal(end - spelling.data(), size) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail_at(line_, "a string has an escape that is not a character");
    }
    return code;
  }

  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
  int line_ = 1;
  bool at_line_start_ = true;
};

}  // namespace

void fail_at(int line, const std::string& message) {
  throw InputError("line " + std::to_string(line) + ": " + message);
}

std::vector<Lexeme> lex(std::string_view source) {
  if (!is_valid_utf8(source)) fail_at(1, "the template is not valid UTF-8");
  std::string normalized = replace(replace(source, "\r\n", "\n"), "\r", "\n");
  if (normalized.ends_with('\n')) normalized.pop_back();
  return Lexer(normalized).run();
}

}  // namespace troupe::jinja
