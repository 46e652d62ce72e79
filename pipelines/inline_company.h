#pragma once

#include <functional>
#include <memory>

#include "actors/company.h"
#include "actors/engine_maker.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}

namespace troupe {

struct Actors;

/// The roles that a run has.
struct Lineup {
  bool samples = true;  ///< A generator, a reward worker and a broadcaster.
  bool policy = true;
  bool critic = false;
  bool scores = true;  ///< If not, it samples without a reward worker.
};

/// Runs every role in this process, as `actor_factories` says.
std::unique_ptr<Company> inline_company(std::shared_ptr<EngineMaker> engines, Lineup lineup);

/// Runs the actors that `compose` starts. It throws InputError if they lack one of `lineup`, or have one more.
std::unique_ptr<Company> inline_company(std::function<Actors(caf::actor_system&)> compose, Lineup lineup);

}  // namespace troupe
