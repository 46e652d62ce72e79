#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <string>

namespace troupe::tinker {

using Json = nlohmann::json;

/// Of a body, not counting its tokens and its tensors' numbers. Each takes many times its bytes once it is read.
inline constexpr std::size_t most_body_values = 1'000'000;

[[noreturn]] void refuse_too_many_values();

/// Parses a request's body into a few times its size. In a list named `tokens` or `data`, each run of numbers becomes
/// one binary item of floats; a token that a float cannot hold stays an item of its own. Throws InputError.
Json parse_body(const std::string& body);

}  // namespace troupe::tinker
