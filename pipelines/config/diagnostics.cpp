#include "pipelines/config/diagnostics.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "engines/support/error.h"

namespace troupe {
namespace {

std::string diagnostic_line(const std::string& place, const std::string& key, const std::string& text) {
  return place + ": " + (key.empty() ? "" : key + ": ") + text;
}

}  // namespace

bool is_within(std::string_view key, std::string_view section) {
  return key.starts_with(section) && (key.size() == section.size() || key[section.size()] == '.');
}

std::string name_within(const std::string& key) {
  const std::size_t dot = key.find('.', key.find('.') + 1);
  return dot == std::string::npos ? "" : key.substr(dot + 1);
}

void Diagnostics::refuse(const std::string& place, const std::string& key, const std::string& text) {
  mistakes_.push_back(diagnostic_line(place, key, text));
  refused_keys_.push_back(key);
}

void Diagnostics::warn(const std::string& place, const std::string& key, const std::string& text) {
  warnings_.push_back(diagnostic_line(place, key, text));
}

bool Diagnostics::refused(std::string_view key) const {
  return std::ranges::any_of(refused_keys_, [key](const std::string& other) { return is_within(other, key); });
}

void Diagnostics::report() const {
  for (const std::string& warning : warnings_) spdlog::warn(warning);
  if (mistakes_.empty()) return;
  if (mistakes_.size() == 1) throw InputError(mistakes_.front());
  std::string list = std::to_string(mistakes_.size()) + " mistakes:";
  for (const std::string& mistake : mistakes_) list += "\n  " + mistake;
  throw InputError(list);
}

}  // namespace troupe
