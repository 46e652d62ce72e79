#include "actors/runtime/protocol.h"

#include <caf/actor_system.hpp>
#include <caf/atom.hpp>
#include <caf/make_message.hpp>

#include "actors/runtime/role_error.h"
#include "engines/network/transfer_error.h"

namespace troupe {
namespace {
constexpr caf::atom_value failure_category = caf::atom("troupe");
}  // namespace

caf::error codec::refusal(const CodecError& error) {
  return to_error({.cause = error.what()});
}

caf::error to_error(const Failure& failure) {
  return {1, failure_category, caf::make_message(failure)};
}

caf::error to_error(const char* role, const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const RoleError& error) {
    return to_error(error.failure());
  } catch (const TransferError& error) {
    return to_error({.role = role,
                     .cause = std::string("a transfer of tensors failed: ") + error.what(),
                     .kind = FailureKind::transfer});
  } catch (const std::exception& error) {
    return to_error({.role = role, .cause = error.what()});
  } catch (...) {
    return to_error({.role = role, .cause = "an exception of an unknown type"});
  }
}

Failure to_failure(const caf::actor_system& system, const char* role, const caf::error& error) {
  if (!error) return {.role = role, .cause = "its actor ended before the run did"};
  if (error.category() != failure_category) return {.role = role, .cause = system.render(error)};
  Failure failure = error.context().get_as<Failure>(0);
  if (failure.role.empty()) failure.role = role;
  return failure;
}

}  // namespace troupe
