#include "pipelines/config/fields.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <iterator>
#include <sstream>

#include "pipelines/config/paths.h"
#include "pipelines/config/spelling.h"

namespace troupe::field {
namespace {

using Kind = YamlValue::Kind;

std::string describe(const YamlValue& value) {
  if (value.kind == Kind::scalar) return "'" + value.text + "'";
  if (value.kind == Kind::list) return "a list";
  return value.kind == Kind::map ? "a map" : "nothing";
}

/// Its message ends with what is accepted.
struct RefusedValue : InputError {
  using InputError::InputError;
};

[[noreturn]] void refuse(const YamlValue& value, const std::string& accepts) {
  throw RefusedValue("got " + describe(value) + "; give " + accepts);
}

template <class Number>
std::optional<Number> parse(std::string digits) {
  std::erase(digits, '_');
  digits.erase(0, digits.find_first_not_of(' '));  // As `wc` pads its counts.
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number result{};
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, result);
  return error == std::errc() && end == last ? std::optional(result) : std::nullopt;
}

/// Also takes 1e3 and 100.0.
std::optional<std::int64_t> parse_whole(const std::string& digits) {
  if (const auto exact = parse<std::int64_t>(digits)) return exact;
  const auto real = parse<double>(digits);
  if (!real || std::abs(*real) > 0x1.0p53 || *real != std::floor(*real)) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

template <class Whole>
Field bind_whole(Whole& target, std::int64_t low, std::int64_t high) {
  const std::string accepts = fmt::format("a whole number from {}", low);
  return {.accepts = accepts,
          .read =
              [=, &target](const Entry& entry) {
                const auto value = parse_whole(entry.value.text);
                if (!value || *value < low) refuse(entry.value, accepts);
                if (*value > high) refuse(entry.value, fmt::format("{} to {}", accepts, high));
                target = static_cast<Whole>(*value);
              },
          .write = [&target] { return std::to_string(target); }};
}

std::string describe(Range range) {
  std::string low = fmt::format("{} {}", range.excludes_low ? "above" : "from", range.low);
  if (std::isinf(range.high)) return low;
  return fmt::format("{} {} {}", low, range.excludes_high ? "and below" : "up to", range.high);
}

double read_number(const YamlValue& value, Range range, const std::string& accepts) {
  const auto real = parse<double>(value.text);
  if (!real || !std::isfinite(*real) || (range.excludes_low ? *real <= range.low : *real < range.low) ||
      (range.excludes_high ? *real >= range.high : *real > range.high)) {
    refuse(value, accepts);
  }
  return *real;
}

const std::string& read_text(const YamlValue& value, const std::string& accepts) {
  if (value.kind != Kind::scalar) refuse(value, accepts + ", in quotes if it holds any of : # [ ] { }");
  return value.text;
}

std::string write_path(const std::string& resolved) {
  return yaml_string(escape_variables(resolved));
}

Names split_command(const std::string& line) {
  if (line.find_first_of("\"'\\|&;<>`") != std::string::npos) {
    throw InputError("no shell reads this; give a list of arguments, as in [sh, -c, 'a | b']");
  }
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()};
}

}  // namespace

Field whole(std::int64_t& target, std::int64_t low, std::int64_t high) {
  return bind_whole(target, low, high);
}

Field whole(std::int32_t& target, std::int32_t low) {
  return bind_whole(target, low, std::numeric_limits<std::int32_t>::max());
}

Field auto_size(AutoSize& target, std::int64_t high) {
  const Field plain = whole(target.value, 1, high);
  return {.accepts = plain.accepts + ", or auto",
          .read =
              [plain, &target, start = target.value](const Entry& entry) {
                const bool is_auto = entry.value.text == "auto";
                if (!is_auto) read_or_offer(plain, entry, "auto");
                target = {.value = is_auto ? start : target.value, .is_auto = is_auto};
              },
          .write = [plain, &target] { return target.is_auto ? "auto" : plain.write(); }};
}

Field seed(std::uint64_t& target) {
  return bind_whole(target, 0, std::numeric_limits<std::int64_t>::max());
}

Field number(double& target, Range range) {
  const std::string accepts = "a number " + describe(range);
  return {.accepts = accepts,
          .read = [=, &target](const Entry& entry) { target = read_number(entry.value, range, accepts); },
          .write = [&target] { return yaml_number(target); }};
}

Field number_pair(double& first, double& second, Range range) {
  const std::string accepts = "a list of two numbers " + describe(range);
  return {.accepts = accepts,
          .read =
              [=, &first, &second](const Entry& entry) {
                const std::vector<YamlValue>& items = entry.value.items;
                if (items.size() != 2) refuse(entry.value, accepts);
                std::tie(first, second) =
                    std::pair(read_number(items[0], range, accepts), read_number(items[1], range, accepts));
              },
          .write = [&first, &second] { return "[" + yaml_number(first) + ", " + yaml_number(second) + "]"; }};
}

Field flag(bool& target) {
  const std::string accepts = "true or false";
  return {.accepts = accepts,
          .read =
              [=, &target](const Entry& entry) {
                const auto value = yaml_flag(entry.value.text);
                if (!value) refuse(entry.value, accepts);
                target = *value;
              },
          .write = [&target] { return target ? "true" : "false"; }};
}

Field text(std::string& target) {
  return {.accepts = "text",
          .read = [&target](const Entry& entry) { target = read_text(entry.value, "text"); },
          .write = [&target] { return yaml_string(target); },
          .takes_one_text = true};
}

Field texts(std::vector<std::string>& target) {
  const std::string accepts = "text or a list of texts";
  return {.accepts = accepts,
          .read =
              [=, &target](const Entry& entry) {
                Names values;
                if (entry.value.kind == Kind::scalar) values.push_back(entry.value.text);
                for (const YamlValue& item : entry.value.items) values.push_back(read_text(item, accepts));
                if (std::ranges::find(values, "") != values.end()) throw InputError("holds empty text; remove it");
                target = values;
              },
          .write =
              [&target] {
                Names quoted(target.size());
                std::ranges::transform(target, quoted.begin(), yaml_string);
                return fmt::format("[{}]", fmt::join(quoted, ", "));
              }};
}

Field command(std::vector<std::string>& target) {
  return {.accepts = "a command line, or a list of a program and its arguments",
          .read =
              [&target](const Entry& entry) {
                Names words;
                texts(words).read(entry);
                if (entry.value.kind == Kind::scalar) words = split_command(entry.value.text);
                if (!words.empty() && (words[0].starts_with('~') || words[0].starts_with("${"))) {
                  words[0] = resolve_path(words[0], entry.folder);
                }
                target = words;
              },
          .write = texts(target).write};
}

Field path(std::string& target, PathResolver resolve) {
  return {.accepts = "a path",
          .read = [&target,
                   resolve](const Entry& entry) { target = resolve(read_text(entry.value, "one path"), entry.folder); },
          .write = [&target] { return write_path(target); },
          .takes_one_text = true};
}

Field options(Options& target) {
  const std::string accepts = "a map of values by name";
  return {.accepts = accepts,
          .read =
              [=, &target](const Entry& entry) {
                if (const std::string name = name_within(entry.key); !name.empty()) {
                  target[name] = read_text(entry.value, "one value");
                } else if (entry.value.kind == Kind::scalar || entry.value.kind == Kind::list) {
                  refuse(entry.value, accepts);
                }
              },
          .write =
              [&target] {
                Names pairs;
                for (const auto& [key, value] : target) pairs.push_back(yaml_string(key) + ": " + yaml_string(value));
                return fmt::format("{{{}}}", fmt::join(pairs, ", "));
              },
          .takes_names = true};
}

Field name(std::string& target, const Names& names, const std::string& automatic) {
  Names spellings = names;
  if (!automatic.empty()) spellings.emplace_back("auto");
  return {.accepts = list_names(spellings),
          .read =
              [=, &target](const Entry& entry) {
                const std::size_t index = read_name(entry, spellings);
                target = index < names.size() ? names[index] : automatic;
              },
          .write = [&target] { return target; }};
}

void read_or_offer(const Field& field, const Entry& entry, const std::string& word) try {
  field.read(entry);
} catch (const RefusedValue& refusal) {
  throw InputError(fmt::format("{}, or {}", refusal.what(), word));
}

std::size_t read_name(const Entry& entry, const Names& names) {
  const std::string& given = entry.value.text;
  if (const auto found = std::ranges::find(names, given); found != names.end()) return found - names.begin();
  // By its spelling alone, `gpu` is nearer to cpu than to cuda.
  const auto nearest = nearest_name(given == "gpu" || given == "GPU" ? "cuda" : given, names);
  refuse(entry.value, list_names(names) + (nearest ? " (did you mean " + *nearest + "?)" : ""));
}

std::string list_names(const Names& names) {
  if (names.size() == 1) return names.front();
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

}  // namespace troupe::field
