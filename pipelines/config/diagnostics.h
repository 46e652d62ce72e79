#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Collects a run's mistakes and warnings, so that the user sees all of them at once.
class Diagnostics {
 public:
  /// `place` is a file and line, or the command line. `key` is empty when no single key is at fault.
  void refuse(const std::string& place, const std::string& key, const std::string& text);
  void warn(const std::string& place, const std::string& key, const std::string& text);

  /// True if `key`, or a key inside it, was refused. Checks that read it would only report consequences.
  [[nodiscard]] bool refused(std::string_view key) const;

  [[nodiscard]] const std::vector<std::string>& mistakes() const { return mistakes_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// Logs the warnings, and throws one InputError that lists the mistakes, if there are any.
  void report() const;

 private:
  std::vector<std::string> mistakes_;
  std::vector<std::string> warnings_;
  std::vector<std::string> refused_keys_;
};

/// True for ("policy.lr", "policy") and ("policy", "policy").
bool is_within(std::string_view key, std::string_view section);

/// What follows a key's first two parts, if anything: NAME in data.eval.NAME.
std::string name_within(const std::string& key);

}  // namespace troupe
