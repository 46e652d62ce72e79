#pragma once

#include <map>
#include <string>
#include <variant>

#include "messages/training.h"

/// The losses of the Tinker API, in terms of the trainers' own.
namespace troupe {

namespace loss_input {
inline constexpr const char* targets = "target_tokens";
inline constexpr const char* weights = "weights";
inline constexpr const char* advantages = "advantages";
inline constexpr const char* ratio_mask = "sequence_ratio_mask";
}  // namespace loss_input

inline constexpr const char* stable_reinforce = "stable_reinforce";

using LossConfig = std::map<std::string, std::variant<double, std::string>>;

struct LossForm {
  LossSettings settings;
  std::map<std::string, std::string> columns;  ///< By the names of the inputs that fill them.

  /// Throws InputError, which lists the inputs, unless the loss reads this one. `loss` is the client's name for it.
  void check_reads(const std::string& loss, const std::string& input) const;
};

/// Throws InputError for an unknown loss or a bad setting.
LossForm loss_form(const std::string& loss, const LossConfig& config, bool critic);

}  // namespace troupe
