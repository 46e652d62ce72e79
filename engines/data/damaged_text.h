#pragma once

#include <string_view>

/// Damage that saving a file does to text without breaking the file. Each check throws InputError.
namespace troupe {

/// With one backslash, `\frac` is valid JSON for a form feed and "rac".
void check_latex_commands(std::string_view text);

/// A spreadsheet writes a long number as 1.23457E+15. `name` says in errors what the text is.
void check_not_rounded(std::string_view text, std::string_view name);

}  // namespace troupe
