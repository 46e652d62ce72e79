#pragma once

#include <string>
#include <string_view>

/// Keeps passwords, tokens and keys out of messages. The process has one list of secrets, which starts with the values
/// of its environment variables that are named like one, such as HF_TOKEN. Safe on any thread.
namespace troupe {

inline constexpr std::string_view secret_mask = "***";

/// The URL with the mask in place of the user information, the query and the fragment. The scheme may be missing.
std::string shown_url(std::string_view url);

/// Masks the registered secrets, and shows every URL as `shown_url` does. Call it before cutting a text short.
std::string mask_secrets(std::string_view text);

/// For what a model reads. URLs stay as they are, and so does a value that is only guessed to be a secret and could be
/// ordinary text.
std::string mask_for_model(std::string_view text);

/// A value of fewer than 6 bytes is ignored, since it would match ordinary text.
void register_secret(std::string_view value);

/// Registers the URL's user information and the values of its query, also in the forms in which a server receives them.
void register_url_secrets(std::string_view url);

/// Registers the value of a variable that a config sets, unless it is a path, or is short and the name suggests no
/// secret.
void register_variable_secrets(std::string_view name, std::string_view value);

/// Registers what shell commands assign to variables, what follows a word such as --token, and any word that looks like
/// a key.
void register_command_secrets(std::string_view commands);

}  // namespace troupe
