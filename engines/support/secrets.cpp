#include "engines/support/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <set>
#include <vector>

#include "engines/support/lower_case.h"
#include "engines/support/percent_decoded.h"

namespace troupe {
namespace {

constexpr std::size_t shortest_secret = 6;
constexpr std::size_t shortest_unnamed_secret = 8;
constexpr std::size_t shortest_key = 16;
constexpr std::string_view after_scheme = "://";
constexpr std::size_t nowhere = std::string_view::npos;

std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (std::size_t at = text.find_first_not_of(separators); at != nowhere;) {
    const std::size_t end = text.find_first_of(separators, at);
    pieces.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return pieces;
}

bool suggests_secret(std::string_view name) {
  static constexpr std::array endings{"token",      "key",  "secret",     "password",    "passwd",
                                      "passphrase", "auth", "credential", "credentials", "bearer"};
  const std::string lower = lower_case(std::string(name));
  return std::ranges::any_of(pieces_of(lower, "_-:"), [](std::string_view word) {
    return word == "pass" || std::ranges::any_of(endings, [&](const char* ending) { return word.ends_with(ending); });
  });
}

bool looks_like_key(std::string_view word) {
  return word.size() >= shortest_key && word.find_first_of("0123456789") != nowhere &&
         word.find_first_of("/.$") == nowhere;
}

/// A key in base64 may start with a slash too, so a secret's name counts for more than this.
bool looks_like_path(std::string_view value) {
  return value.starts_with('/') || value.starts_with("~/") || value.starts_with("./") || value.starts_with('$');
}

bool is_named_secret(std::string_view name, std::string_view value) {
  return suggests_secret(name) && (!value.starts_with('/') || ::access(std::string(value).c_str(), F_OK) != 0);
}

/// Without the padding.
std::string in_base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  unsigned bits = 0;
  unsigned count = 0;
  for (const unsigned char byte : bytes) {
    bits = (bits << 8U) | byte;
    for (count += 8; count >= 6; count -= 6) text += digits[(bits >> (count - 6)) & 63U];
  }
  if (count > 0) text += digits[(bits << (6 - count)) & 63U];
  return text;
}

std::string with_backslashes(std::string_view text, std::string_view before) {
  std::string escaped;
  for (const char letter : text) {
    if (before.find(letter) != nowhere) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

struct UrlParts {
  std::string_view scheme;  ///< With ://.
  std::string_view user;    ///< Without the @.
  std::string_view place;
  std::string_view query;  ///< From the ? or #.
};

UrlParts parts_of_url(std::string_view url) {
  UrlParts parts;
  if (const std::size_t end = url.find(after_scheme); end != nowhere && end <= url.find_first_of(":/?#@")) {
    parts.scheme = url.substr(0, end + after_scheme.size());
    url.remove_prefix(parts.scheme.size());
  }
  // People paste passwords with / ? or # unescaped. What follows the colon is then no port.
  const std::string_view authority = url.substr(0, url.find_first_of("/?#"));
  const std::size_t colon = authority.rfind(':');
  const bool cut_in_password = colon != nowhere && authority.find_first_of("@[") == nowhere &&
                               authority.find_first_not_of("0123456789", colon + 1) != nowhere;
  if (const std::size_t at = (cut_in_password ? url : authority).rfind('@'); at != nowhere) {
    parts.user = url.substr(0, at);
    url.remove_prefix(at + 1);
  }
  parts.place = url.substr(0, url.find_first_of("?#"));
  parts.query = url.substr(parts.place.size());
  return parts;
}

/// Each URL starts at its ://, which is all that marks a URL in free text.
std::vector<std::string_view> urls_in(std::string_view text) {
  std::vector<std::string_view> urls;
  for (std::size_t at = text.find(after_scheme); at != nowhere;) {
    const std::size_t end = text.find_first_of(" \t\r\n\"<>", at);
    const std::string_view word = text.substr(at, end - at);
    urls.push_back(word.substr(0, std::max(after_scheme.size(), word.find_last_not_of(".,:;')]}\\") + 1)));
    at = text.find(after_scheme, end);
  }
  return urls;
}

/// A setting such as `WANDB_MODE: disabled` or `stop_token: </answer>` may be taken for a secret. That costs a log
/// little, but would corrupt what the model reads.
enum class Hidden : std::uint8_t { everywhere, in_messages };

Hidden where_guess_is_hidden(std::string_view value) {
  const bool may_be_ordinary = value.size() < shortest_key && value.find_first_of("0123456789") == nowhere;
  return may_be_ordinary ? Hidden::in_messages : Hidden::everywhere;
}

class SecretList {
 public:
  SecretList() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view variable = *entry;
      const std::string_view name = variable.substr(0, variable.find('='));
      const std::string_view value = variable.substr(std::min(variable.size(), name.size() + 1));
      if (value.size() >= shortest_unnamed_secret && is_named_secret(name, value)) add(value);
      for (const std::string_view url : urls_in(value)) add_login(parts_of_url(url).user);
    }
  }

  /// Adds each line and its JSON-escaped forms, since logs take a text line by line, and a service may quote it as
  /// JSON.
  void add(std::string_view value, Hidden where = Hidden::everywhere) {
    const std::scoped_lock lock(mutex_);
    for (const std::string_view line : pieces_of(value, "\r\n")) {
      if (line.size() < shortest_secret) continue;
      const std::array forms{std::string(line), with_backslashes(line, R"("\)"), with_backslashes(line, R"("\/)")};
      values_.insert(forms.begin(), forms.end());
      if (where == Hidden::everywhere) hidden_everywhere_.insert(forms.begin(), forms.end());
    }
  }

  /// A user without a password is a token.
  void add_login(std::string_view user) {
    if (user.empty()) return;
    const std::string_view password = user.substr(user.find(':') + 1);
    const std::string login = percent_decoded(user) + (user.find(':') == nowhere ? ":" : "");
    for (const std::string_view part : {user, password.empty() ? user.substr(0, user.size() - 1) : password}) {
      add(part);
      add(percent_decoded(part));
    }
    add(in_base64(login));
  }

  /// Secrets that overlap get one mask, so that no part of either shows.
  std::string masked(std::string_view text, Hidden where) {
    std::vector<bool> hidden(text.size());
    const std::scoped_lock lock(mutex_);
    for (const std::string& value : where == Hidden::in_messages ? values_ : hidden_everywhere_) {
      for (std::size_t at = text.find(value); at != nowhere; at = text.find(value, at + 1)) {
        std::fill_n(hidden.begin() + static_cast<std::ptrdiff_t>(at), value.size(), true);
      }
    }
    std::string result;
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (!hidden[at]) {
        result += text[at];
      } else if (at == 0 || !hidden[at - 1]) {
        result += secret_mask;
      }
    }
    return result;
  }

 private:
  std::mutex mutex_;
  std::set<std::string> values_;
  std::set<std::string> hidden_everywhere_;
};

/// Never destroyed, since threads may log while the process exits.
SecretList& secret_list() {
  static auto* const list = new SecretList;
  return *list;
}

void register_guess(std::string_view value) {
  secret_list().add(value, where_guess_is_hidden(value));
}

/// `--stop_token` and `--answer_key` hold no secret, though their names suggest one.
bool is_ambiguous_option(std::string_view name) {
  const std::string lower = lower_case(std::string(name));
  return name.starts_with('-') && (lower.ends_with("token") || lower.ends_with("key")) && lower.find("api") == nowhere;
}

/// Splits as a shell does: quotes group and are dropped. Nothing is expanded.
std::vector<std::string> shell_words_of(std::string_view commands) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char letter : commands) {
    if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else if (quote != 0 || std::string_view(" \t\r\n;&|<>").find(letter) == nowhere) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

}  // namespace

std::string shown_url(std::string_view url) {
  const UrlParts parts = parts_of_url(url);
  std::string shown(parts.scheme);
  if (!parts.user.empty()) shown.append(secret_mask).append("@");
  shown += parts.place;
  if (!parts.query.empty()) shown.append(parts.query.substr(0, 1)).append(parts.query.size() > 1 ? secret_mask : "");
  return shown;
}

std::string mask_for_model(std::string_view text) {
  return secret_list().masked(text, Hidden::everywhere);
}

std::string mask_secrets(std::string_view text) {
  const std::string masked = secret_list().masked(text, Hidden::in_messages);
  std::string result;
  const char* done = masked.data();
  for (const std::string_view url : urls_in(masked)) {
    result.append(done, url.data() - done).append(shown_url(url));
    done = url.data() + url.size();
  }
  return result.append(done, masked.data() + masked.size());
}

void register_secret(std::string_view value) {
  secret_list().add(value);
}

void register_url_secrets(std::string_view url) {
  const UrlParts parts = parts_of_url(url);
  secret_list().add_login(parts.user);
  for (const std::string_view pair : pieces_of(parts.query, "?&#")) {
    const std::string_view value = pair.substr(pair.find('=') + 1);
    for (const std::string_view form : {pair, value}) {
      if (value.size() < shortest_secret && (form == value || !suggests_secret(pair.substr(0, pair.find('=')))))
        continue;
      register_secret(form);
      register_secret(percent_decoded(form));
    }
  }
}

void register_variable_secrets(std::string_view name, std::string_view value) {
  if (value.find(after_scheme) != nowhere && !suggests_secret(name)) {
    for (const std::string_view url : urls_in(value)) register_url_secrets(url);
  } else if (is_named_secret(name, value) && !is_ambiguous_option(name)) {
    register_secret(value);
  } else if (is_named_secret(name, value) || (value.size() >= shortest_unnamed_secret && !looks_like_path(value))) {
    register_guess(value);
  }
}

void register_command_secrets(std::string_view commands) {
  std::string_view previous;
  const std::vector<std::string> words = shell_words_of(commands);
  for (const std::string_view word : words) {
    const std::string_view name = word.substr(0, word.find('='));
    if (name.size() < word.size() && name.find_first_of(" /:") == nowhere) {
      const std::string_view value = word.substr(name.size() + 1);
      if (!name.starts_with('-') || suggests_secret(name)) register_variable_secrets(name, value);
    }
    for (const std::string_view url : urls_in(word)) register_url_secrets(url);
    for (const std::string_view piece : pieces_of(word, " ")) {
      const bool announced =
          previous == "login" || (previous.find_first_of("=/") == nowhere && suggests_secret(previous));
      const bool is_value =
          !piece.starts_with('-') && !looks_like_path(piece) && piece.find('=') >= piece.find_last_not_of('=');
      if (is_value && announced && previous.starts_with('-') && !is_ambiguous_option(previous)) {
        register_secret(piece);
      } else if (is_value && (announced || looks_like_key(piece))) {
        register_guess(piece);
      }
      previous = piece;
    }
  }
}

}  // namespace troupe
