#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <string>

namespace troupe::tinker {

using Json = nlohmann::json;

/// The most values in a body, not counting tokens and tensor elements. A parsed value takes many times its text's size.
inline constexpr std::size_t most_body_values = 1'000'000;

[[noreturn]] void refuse_too_many_values();

/// Parses a request's body using only a few times its size in memory. In a list named `tokens` or `data`, each run of
/// numbers becomes one binary item of floats; a token that a float cannot hold stays an item of its own. Throws
/// InputError.
Json parse_body(const std::string& body);

}  // namespace troupe::tinker
