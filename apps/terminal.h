#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Spells as \uXXXX the characters that could steer a terminal. Lines and tabs stay, and JSON stays valid.
std::string printable(std::string_view text);

/// Writes `text` to standard output as printable text, at once. Throws if that fails.
void print_result(std::string_view text);

/// Sends the log to standard error as printable text, above any status line.
void log_to_terminal();

/// True if standard error is a terminal that can redraw a line.
bool can_redraw();

/// Replaces the status line below the log; empty text removes it. Only where `can_redraw()`.
void show_status(const std::string& text);

}  // namespace troupe
