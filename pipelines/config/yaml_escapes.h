#pragma once

#include <string>
#include <string_view>

/// yaml-cpp refuses the surrogate pairs in which JSON writes an emoji, reads \_ and \N as Latin-1, and drops the empty
/// lines that end a quoted text.
namespace troupe {

/// For the whole document, before it is parsed.
std::string with_pairs_joined(std::string_view document);

/// For each scalar that yaml-cpp gives from such a document. `source` is the document from that scalar on.
std::string mended_scalar(std::string_view scalar, std::string_view source);

}  // namespace troupe
