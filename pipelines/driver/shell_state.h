#pragma once

#include <nlohmann/json_fwd.hpp>

#include <map>
#include <optional>

#include "messages/train_result.h"

namespace troupe {

/// The driver shell's part of a checkpoint's loop.json. The pipeline writes that file, with its own state beside this.
struct ShellState {
  std::optional<double> steered_lr;
  std::optional<Metrics> waiting_row;  ///< The metrics of the checkpoint's step, if it still lacks its evaluation.
  /// The metrics of earlier steps, if a suspension could not wait for their evaluation.
  std::map<std::int64_t, Metrics> held_rows;
};

/// These add the rows to a JSON object, and read them back. Each pipeline has its own key for `steered_lr`.
void write_pending_rows(const ShellState& state, nlohmann::json& json);
ShellState read_pending_rows(const nlohmann::json& json);

/// JSON has no numbers for "nan", "inf" and "-inf", so these keep them as text.
nlohmann::json write_real(double value);
double read_real(const nlohmann::json& json);
nlohmann::json write_metrics(const Metrics& metrics);
Metrics read_metrics(const nlohmann::json& json);

}  // namespace troupe
