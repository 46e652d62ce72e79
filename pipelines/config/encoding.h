#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// A file's text as UTF-8 with plain newlines, whether it was saved as UTF-8 or UTF-16, with or without a byte-order
/// mark, on any system. Throws YamlError for other encodings, and past 1 MiB.
std::string decode_text(std::string_view bytes);

}  // namespace troupe
