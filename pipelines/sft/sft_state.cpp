// Every later release must read what this writes: add fields, with defaults for reading, but change none.

#include "pipelines/sft/sft_state.h"

#include <nlohmann/json.hpp>

namespace troupe {

std::string write_sft_state(const SftState& state) {
  nlohmann::json json = {{"evaluation_pending", state.shell.waiting_row.has_value()},
                         {"skipped_streak", state.skipped_streak}};
  if (state.shell.steered_lr) json["steered_lr"] = *state.shell.steered_lr;
  write_pending_rows(state.shell, json);
  return json.dump(2) + "\n";
}

SftState read_sft_state(const std::string& text) {
  const nlohmann::json json = nlohmann::json::parse(text);
  SftState state{.shell = read_pending_rows(json), .skipped_streak = json.at("skipped_streak").get<std::int64_t>()};
  // Without `waiting_row`, the row is in metrics.jsonl already, and lacks only its evaluation.
  if (json.at("evaluation_pending").get<bool>() && !state.shell.waiting_row) state.shell.waiting_row.emplace();
  if (json.contains("steered_lr")) state.shell.steered_lr = json.at("steered_lr").get<double>();
  return state;
}

}  // namespace troupe
