#include "engines/text/unicode/regex.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <string>

#include "engines/support/error.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

// The allowance grows with the text, so that a pattern that backtracks once over a long run still succeeds.
constexpr std::size_t base_steps = 5'000'000;
constexpr std::size_t steps_per_byte = 50;
constexpr std::uint32_t heap_kilobytes = 64 * 1024;

template <auto release>
struct Release {
  void operator()(auto* object) const { release(object); }
};

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  const int length = pcre2_get_error_message(error, buffer.data(), buffer.size());
  return {buffer.begin(), buffer.begin() + std::max(length, 0)};
}

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

struct Regex::Program {
  std::string pattern;
  std::unique_ptr<pcre2_code, Release<pcre2_code_free>> code;
};

/// The scratch space for searching one text.
class Regex::Matcher {
 public:
  Matcher(const Program& program, std::string_view text)
      : program_(program),
        text_(text),
        data_(pcre2_match_data_create_from_pattern(program.code.get(), nullptr)),
        context_(pcre2_match_context_create(nullptr)) {
    if (!data_ || !context_) throw std::bad_alloc();
    const std::size_t steps =
        std::min<std::size_t>(base_steps + steps_per_byte * text.size(), std::numeric_limits<std::uint32_t>::max());
    pcre2_set_match_limit(context_.get(), static_cast<std::uint32_t>(steps));
    pcre2_set_heap_limit(context_.get(), heap_kilobytes);
  }

  bool find(std::size_t offset, RegexMatch& match) {
    if (offset > text_.size()) return false;
    int result = run(offset, 0);
    // JIT-compiled patterns have a small stack; the interpreter keeps its frames on the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(offset, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return false;
    if (result < 0) {
      throw InputError("the pattern '" + program_.pattern + "' could not search a text of " +
                       std::to_string(text_.size()) + " bytes: " + describe(result));
    }
    text_checked_ = true;
    read_groups(match);
    return true;
  }

 private:
  int run(std::size_t offset, std::uint32_t options) {
    if (text_checked_) options |= PCRE2_NO_UTF_CHECK;
    return pcre2_match(program_.code.get(), code_units(text_), text_.size(), offset, options, data_.get(),
                       context_.get());
  }

  void read_groups(RegexMatch& match) const {
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    match.begin = bounds[0];
    match.end = bounds[1];
    match.groups.assign(pcre2_get_ovector_count(data_.get()), std::nullopt);
    for (auto& group : match.groups) {
      if (bounds[0] != PCRE2_UNSET) group = text_.substr(bounds[0], bounds[1] - bounds[0]);
      bounds += 2;
    }
  }

  const Program& program_;
  std::string_view text_;
  std::unique_ptr<pcre2_match_data, Release<pcre2_match_data_free>> data_;
  std::unique_ptr<pcre2_match_context, Release<pcre2_match_context_free>> context_;
  bool text_checked_ = false;
};

Regex::Regex(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  auto program = std::make_shared<Program>();
  program->pattern = pattern;
  program->code.reset(pcre2_compile(code_units(pattern), pattern.size(),
                                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr));
  if (!program->code) {
    throw InputError("the pattern '" + program->pattern + "' is malformed at offset " + std::to_string(offset) + ": " +
                     describe(error));
  }
  // Where this fails, PCRE2 interprets the pattern instead.
  pcre2_jit_compile(program->code.get(), PCRE2_JIT_COMPLETE);
  program_ = std::move(program);
}

std::size_t Regex::group_count() const {
  std::uint32_t count = 0;
  pcre2_pattern_info(program_->code.get(), PCRE2_INFO_CAPTURECOUNT, &count);
  return count;
}

std::optional<RegexMatch> Regex::search(std::string_view text, std::size_t offset) const {
  RegexMatch match;
  if (!Matcher(*program_, text).find(offset, match)) return std::nullopt;
  return match;
}

void Regex::for_each_match(std::string_view text, const std::function<void(const RegexMatch&)>& visit) const {
  Matcher matcher(*program_, text);
  RegexMatch match;
  for (std::size_t offset = 0; matcher.find(offset, match);) {
    visit(match);
    offset = match.end;
    if (match.begin == match.end) offset += offset < text.size() ? first_character(text.substr(offset)).size : 1;
  }
}

std::string Regex::replace(std::string_view text,
                           const std::function<std::string(const RegexMatch&)>& replacement) const {
  std::string result;
  std::size_t done = 0;
  for_each_match(text, [&](const RegexMatch& match) {
    result.append(text.substr(done, match.begin - done)).append(replacement(match));
    done = match.end;
  });
  return result.append(text.substr(done));
}

}  // namespace troupe
