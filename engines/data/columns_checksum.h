#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>

namespace troupe {

/// A checksum of all of a row's fields that does not depend on the file format: the order and case of keys do not
/// count, a null field equals an absent one, and a number, a list or an object equals its text in a CSV cell.
std::uint64_t columns_checksum(const nlohmann::ordered_json& fields);

}  // namespace troupe
