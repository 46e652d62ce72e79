#include "pipelines/driver/shell_state.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <stdexcept>

namespace troupe {
namespace {

using Json = nlohmann::json;

}  // namespace

void write_pending_rows(const ShellState& state, Json& json) {
  json["waiting_row"] = state.waiting_row ? write_metrics(*state.waiting_row) : Json();
  for (const auto& [step, row] : state.held_rows) {
    json["held_rows"].push_back({{"step", step}, {"metrics", write_metrics(row)}});
  }
}

ShellState read_pending_rows(const Json& json) {
  ShellState state;
  if (const Json row = json.value("waiting_row", Json()); !row.is_null()) state.waiting_row = read_metrics(row);
  for (const Json& row : json.value("held_rows", Json::array())) {
    state.held_rows[row.at("step").get<std::int64_t>()] = read_metrics(row.at("metrics"));
  }
  return state;
}

Json write_real(double value) {
  return std::isfinite(value) ? Json(value) : Json(std::to_string(value));
}

double read_real(const Json& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

Json write_metrics(const Metrics& metrics) {
  Json json = Json::object();
  for (const auto& [name, value] : metrics) json[name] = write_real(value);
  return json;
}

Metrics read_metrics(const Json& json) {
  if (!json.is_object()) throw std::invalid_argument("metrics must be an object");
  Metrics metrics;
  for (const auto& item : json.items()) metrics[item.key()] = read_real(item.value());
  return metrics;
}

}  // namespace troupe
