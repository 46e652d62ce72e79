#pragma once

#include <string>
#include <string_view>

#include "engines/text/unicode/printable.h"

namespace troupe {

/// Writes `text` to standard output as printable text, at once. Throws if that fails.
void print_result(std::string_view text);

/// Sends the log to standard error as `loggable` shows it, above any status line.
void log_to_terminal();

/// True if standard error is a terminal that can redraw a line.
bool can_redraw();

/// Replaces the status line below the log; empty text removes it. Only where `can_redraw()`.
void show_status(const std::string& text);

}  // namespace troupe
