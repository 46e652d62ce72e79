#include "apps/console/typed_input.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <limits>
#include <sstream>
#include <string_view>

#include "engines/support/error.h"
#include "pipelines/monitor/monitor_files.h"

namespace troupe {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The tolerance for equal rewards: a value such as 0.3 may come from a sum, or have been rounded to fp32.
constexpr double equal_within = 1e-6;

std::optional<double> parse_number(std::string_view text) {
  double value = 0.0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool good = error == std::errc() && end == text.data() + text.size() && std::isfinite(value);
  return good ? std::optional(value) : std::nullopt;
}

Action parse_action(const std::string& word) {
  for (int index = 0; index <= static_cast<int>(last_value(Action{})); ++index) {
    if (word == action_name(static_cast<Action>(index))) return static_cast<Action>(index);
  }
  throw InputError("unknown command '" + word + "'; give pause, resume, checkpoint, evaluate, lr or stop");
}

struct Range {
  double low = -infinity;
  double high = infinity;
};

std::optional<Range> parse_range(std::string_view text) {
  const std::string_view sign = text.substr(0, text.find_first_not_of("<>="));
  text.remove_prefix(sign.size());
  const std::size_t dots = sign == "=" ? text.find("..") : std::string_view::npos;
  const std::optional<double> first = parse_number(text.substr(0, dots));
  const std::optional<double> last = dots == std::string_view::npos ? first : parse_number(text.substr(dots + 2));
  if (!first || !last) return std::nullopt;
  if (sign == "=") return Range{.low = *first - equal_within, .high = *last + equal_within};
  if (sign == ">=") return Range{.low = *first - equal_within};
  if (sign == "<=") return Range{.high = *first + equal_within};
  if (sign == ">") return Range{.low = *first + equal_within};
  if (sign == "<") return Range{.high = *first - equal_within};
  return std::nullopt;
}

std::int64_t to_step(double value) {
  return static_cast<std::int64_t>(std::clamp(value, 0.0, 1e18));
}

/// Moves the quoted texts, the verdict and the source into `filter`, and returns the rest.
std::string take_text_terms(const std::string& text, SampleFilter& filter) {
  std::string rest;
  std::istringstream words(text);
  for (std::string word; words >> std::ws && !words.eof();) {
    const bool is_quoted = words.peek() == '"';
    words >> std::quoted(word, '"', '\0');
    if (is_quoted) {
      filter.texts.push_back(word);
    } else if (word.starts_with("verdict=") || word.starts_with("source=")) {
      if (word.ends_with(',')) word.pop_back();
      (word.starts_with("verdict=") ? filter.verdict : filter.source) = word.substr(word.find('=') + 1);
    } else {
      rest += word;
    }
  }
  return rest;
}

}  // namespace

Command parse_command(const std::string& action, const std::optional<std::string>& value) {
  Command command{.action = parse_action(action)};
  if (command.action == Action::set_lr) {
    const std::optional<double> rate = parse_number(value.value_or(""));
    if (!rate || *rate < 0.0)
      throw InputError("lr: got '" + value.value_or("") + "'; give a number from 0, as in 1e-6");
    command.lr = *rate;
  } else if (command.action == Action::checkpoint) {
    command.name = value.value_or("");
    if (command.name.size() > 200) throw InputError("checkpoint: the name is too long; give at most 200 bytes");
  } else if (value) {
    throw InputError(action + ": takes no value, and got '" + *value + "'");
  }
  return command;
}

SampleFilter parse_filter(const std::string& text) {
  SampleFilter filter;
  std::string packed = take_text_terms(text, filter);
  std::erase_if(packed, [](char letter) { return letter == ' ' || letter == ','; });
  for (std::string_view rest = packed; !rest.empty();) {
    const std::string_view term = rest.substr(0, std::min(rest.find("step", 1), rest.find("reward", 1)));
    rest.remove_prefix(term.size());
    const bool is_step = term.starts_with("step");
    const auto range = is_step || term.starts_with("reward") ? parse_range(term.substr(is_step ? 4 : 6)) : std::nullopt;
    if (!range)
      throw InputError("cannot read '" + std::string(term) +
                       "'; try step=10..20, reward<0.5, verdict=wrong, source=math or \"some text\"");
    if (is_step) {
      filter.first_step = std::max(filter.first_step, to_step(std::ceil(range->low)));
      filter.last_step = std::min(filter.last_step, to_step(std::floor(range->high)));
    } else {
      filter.least_reward = std::max(filter.least_reward, range->low);
      filter.most_reward = std::min(filter.most_reward, range->high);
    }
  }
  return filter;
}

}  // namespace troupe
