#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>

namespace troupe {

/// Sums all of a row's fields so that saving them in another format changes nothing: the order and case of keys do not
/// count, a null field is an absent one, and a number, a list or an object equals the cell that spells it.
std::uint64_t columns_checksum(const nlohmann::ordered_json& fields);

}  // namespace troupe
