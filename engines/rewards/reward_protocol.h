#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "engines/support/secrets.h"
#include "messages/scoring.h"

/// The JSON of docs/rewards.md, which commands and servers share.
namespace troupe {

enum class Setback : std::uint8_t {
  error,    ///< Worth a few more tries.
  crash,    ///< Also worth a few tries. The process died or hung, which one response may have caused.
  outage,   ///< Worth waiting out.
  refusal,  ///< Another try would end the same way.
};

class GraderError : public std::runtime_error {
 public:
  explicit GraderError(const std::string& what, Setback setback = Setback::error, std::chrono::seconds pause = {})
      : std::runtime_error(mask_secrets(what)), kind(setback), least_pause(pause) {}

  Setback kind;
  std::chrono::seconds least_pause;
};

struct GraderReply {
  std::vector<Score> scores;  ///< A score that failed, or cannot be read, is a `grader_error`.
  bool has_outage = false;    ///< Some scores failed because a service is down.
};

nlohmann::ordered_json request_json(const ScoreRequest& request);

/// Throws GraderError if the reply fails the whole group.
GraderReply read_reply(const nlohmann::ordered_json& reply, std::size_t responses);

}  // namespace troupe
