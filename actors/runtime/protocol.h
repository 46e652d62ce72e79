#pragma once

#include <caf/error.hpp>
#include <caf/fwd.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include <exception>
#include <functional>
#include <string>
#include <type_traits>
#include <typeinfo>

#include "actors/caf_compat/serialization.h"
#include "messages/codec.h"
#include "messages/supervision.h"

namespace troupe {

template <class Request, class Answer>
using Ask = typename caf::replies_to<Request>::template with<Answer>;

template <class... Parts>
using Tell = caf::reacts_to<Parts...>;

/// Every role answers this at once, however busy its engine is.
using AskStatus = Ask<StatusRequest, RoleStatus>;
using StatusActor = caf::typed_actor<AskStatus>;

/// From an actor to itself, after a delay.
struct Tick {
  TROUPE_FIELDS()
};

caf::error to_error(const Failure& failure);

/// Blames `role`, unless the exception is a RoleError.
caf::error to_error(const char* role, const std::exception_ptr& exception);

/// Blames `role` for an error that came from CAF itself.
Failure to_failure(const caf::actor_system& system, const char* role, const caf::error& error);

}  // namespace troupe
