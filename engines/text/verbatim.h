#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engines/text/unicode/text_span.h"

/// Marks that pass through a chat template with a message, to show which spans must not yield control tokens.
namespace troupe {

/// The marks go inside any white space around `content`, which a template may trim.
std::string mark_verbatim(std::string_view content);

bool holds_verbatim_mark(std::string_view text);

struct UnmarkedText {
  std::string text;
  std::vector<TextSpan> verbatim;
};

/// Removes the marks, and shifts the spans in `places` to match. Throws InputError if a template cut a marked text.
UnmarkedText remove_verbatim_marks(std::string_view marked, std::vector<TextSpan>& places);

}  // namespace troupe
