#pragma once

#include <optional>
#include <string>

#include "messages/monitoring.h"

/// Reads what users type. Mistakes throw InputError.
namespace troupe {

/// As in `troupe control RUN lr 1e-5`.
Command parse_command(const std::string& action, const std::optional<std::string>& value);

/// Terms such as `step=12`, `step=10..20`, `reward<0.5`, `verdict=wrong`, `source=math` and `"some text"`, all of which
/// must hold.
SampleFilter parse_filter(const std::string& text);

}  // namespace troupe
