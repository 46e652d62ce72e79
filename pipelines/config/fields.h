#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pipelines/config/config.h"
#include "pipelines/config/entries.h"

namespace troupe {

/// One typed setting, bound to the member that holds it.
struct Field {
  std::string accepts;                     ///< The type and range, in words.
  std::function<void(const Entry&)> read;  ///< Throws InputError with the remedy, and then changes nothing.
  std::function<std::string()> write;      ///< As YAML that `read` takes back.
  bool takes_names = false;                ///< True if the key may hold a map, whose entries are read one by one.
  bool takes_one_text = false;             ///< True if brackets in an override are text, since no list would do.
};

namespace field {

using Names = std::vector<std::string>;
using PathResolver = std::string (*)(const std::string&, const std::filesystem::path&);

struct Range {
  double low = 0.0;
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

Field whole(std::int64_t& target, std::int64_t low, std::int64_t high = std::numeric_limits<std::int32_t>::max());
Field whole(std::int32_t& target, std::int32_t low);
Field auto_size(AutoSize& target, std::int64_t high = std::numeric_limits<std::int32_t>::max());
Field seed(std::uint64_t& target);
Field number(double& target, Range range);
Field number_pair(double& first, double& second, Range range);
Field flag(bool& target);
Field text(std::string& target);
Field texts(std::vector<std::string>& target);
/// A program and its arguments. One text is split at its spaces.
Field command(std::vector<std::string>& target);
Field path(std::string& target, PathResolver resolve);
/// Text by name, with nested names joined by dots.
Field options(Options& target);

/// One of `names`, or `auto` if `automatic` is given.
Field name(std::string& target, const Names& names, const std::string& automatic = "");

/// Reads with `field`. If that refuses the value, its error also offers `word`.
void read_or_offer(const Field& field, const Entry& entry, const std::string& word);

/// Lets `word` (`auto` or `null`) stand for no value. `make` binds a field to a T.
template <class T, class Make>
Field or_else(const std::string& word, std::optional<T>& target, const Make& make) {
  T unused{};
  return {.accepts = make(unused).accepts + ", or " + word,
          .read =
              [&target, word, make](const Entry& entry) {
                if (word == "null" ? entry.value.kind == YamlValue::Kind::null : entry.value.text == word) {
                  target.reset();
                  return;
                }
                T value{};
                read_or_offer(make(value), entry, word);
                target = value;
              },
          .write =
              [&target, word, make] {
                T value = target.value_or(T{});
                return target ? make(value).write() : word;
              },
          .takes_one_text = make(unused).takes_one_text};
}

/// The index in `names` of the entry's value. Throws InputError.
std::size_t read_name(const Entry& entry, const Names& names);

std::string list_names(const Names& names);

template <class Enum>
Field choice(Enum& target, const std::vector<std::pair<std::string, Enum>>& options) {
  Names names;
  names.reserve(options.size());
  for (const auto& option : options) names.push_back(option.first);
  return {
      .accepts = list_names(names),
      .read = [=, &target](const Entry& entry) { target = options[read_name(entry, names)].second; },
      .write = [=,
                &target] { return std::ranges::find(options, target, &std::pair<std::string, Enum>::second)->first; }};
}

}  // namespace field
}  // namespace troupe
