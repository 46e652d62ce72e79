#pragma once

#include <string_view>

/// Detects text that was silently corrupted when its file was saved. Each check throws InputError.
namespace troupe {

/// With one backslash, `\frac` is valid JSON for a form feed and "rac".
void check_latex_commands(std::string_view text);

/// A spreadsheet writes a long number as 1.23457E+15. `name` names the text in errors.
void check_not_rounded(std::string_view text, std::string_view name);

}  // namespace troupe
