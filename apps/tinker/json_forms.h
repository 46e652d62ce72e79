#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "apps/tinker/fields.h"
#include "pipelines/serve/models.h"
#include "pipelines/serve/results.h"

/// Converts between the protocol's JSON and the server's operations and results. The readers throw InputError.
namespace troupe::tinker {

ModelRecipe read_recipe(const Field& body);
Pass read_pass(const Field& input, bool backward);
OptimizerSettings read_optimizer(const Field& body);

/// `number` is the request's, and names what it makes if it gives no name.
SaveOperation read_save(const Field& body, const char* kind, std::int64_t number);
SamplerOperation read_sampler(const Field& body, std::int64_t number);

std::optional<std::int64_t> read_ttl(const Field& body);

/// `seed` is used if the request gives none.
SampleOperation read_sample(const Field& body, std::uint64_t seed);

std::string to_json_text(const Result& result);

}  // namespace troupe::tinker
