#pragma once

#include <cstdint>
#include <string>

#include "apps/tinker/fields.h"
#include "pipelines/serve/models.h"
#include "pipelines/serve/results.h"

/// Converts between the protocol's JSON and the server's operations and results. The readers throw InputError.
namespace troupe::tinker {

ModelRecipe read_recipe(const Field& body);
Pass read_pass(const Field& input, bool backward);
OptimizerSettings read_optimizer(const Field& body);

/// `unnamed` is the name if the request gives none.
SaveOperation read_save(const Field& body, const char* kind, const std::string& unnamed);

/// `seed` is used if the request gives none.
SampleOperation read_sample(const Field& body, std::uint64_t seed);

std::string to_json_text(const Result& result);

}  // namespace troupe::tinker
