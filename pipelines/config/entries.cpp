#include "pipelines/config/entries.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engines/support/files.h"
#include "engines/text/unicode/utf8.h"
#include "pipelines/config/encoding.h"
#include "pipelines/config/override_value.h"
#include "pipelines/config/paths.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Kind = YamlValue::Kind;

/// In a template's variable, a key such as `notes.txt` is data, which flattening would split.
bool has_dotted_variable(const std::string& key, const YamlValue& map) {
  if (!key.starts_with("data.") || key.find(".chat_template_kwargs.") == std::string::npos) return false;
  for (std::size_t i = 0; i < map.items.size(); i += 2) {
    if (map.items[i].text.find('.') != std::string::npos) return true;
  }
  return false;
}

/// Turns nested maps into dotted keys.
class Flattener {
 public:
  /// An empty `file` stands for the command line.
  Flattener(std::string file, fs::path folder, Diagnostics& diagnostics)
      : file_(std::move(file)), folder_(std::move(folder)), diagnostics_(diagnostics) {}

  void add(const std::string& key, const YamlValue& value, int line, bool merged = false) {
    if (value.kind == Kind::map && !value.items.empty() && !has_dotted_variable(key, value)) {
      add_members(key + ".", value, merged);
      return;
    }
    if (!merged) note(value_lines_, key, line);
    entries_.push_back({.key = key, .value = value, .place = place(line), .folder = folder_});
  }

  void add_members(const std::string& prefix, const YamlValue& map, bool merged = false) {
    std::map<std::string, int> member_lines;
    for (std::size_t i = 0; i < map.items.size(); i += 2) {
      const YamlValue& name = map.items[i];
      if (name.kind != Kind::scalar) {
        diagnostics_.refuse(place(name.line), "", "a key must be a name; write `name: value`");
      } else {
        const bool repeated = !note(member_lines, prefix + name.text, name.line);
        add(prefix + name.text, map.items[i + 1], name.line, merged || repeated || name.merged);
      }
    }
  }

  std::vector<Entry> take() { return std::move(entries_); }

 private:
  bool note(std::map<std::string, int>& lines, const std::string& key, int line) {
    const auto [first, is_new] = lines.emplace(key, line);
    if (!is_new) {
      diagnostics_.refuse(place(line), key,
                          "is given twice, first on line " + std::to_string(first->second) + "; keep one");
    }
    return is_new;
  }

  [[nodiscard]] std::string place(int line) const {
    return file_.empty() ? command_line_place : file_ + ":" + std::to_string(line);
  }

  std::string file_;
  fs::path folder_;
  Diagnostics& diagnostics_;
  std::map<std::string, int> value_lines_;
  std::vector<Entry> entries_;
};

YamlValue parse_file(const fs::path& file, const std::string& bytes) {
  try {
    YamlValue root = parse_yaml(decode_text(bytes));
    if (root.kind == Kind::map || root.kind == Kind::null) return root;
    throw YamlError(root.line,
                    "a config is a map of sections, such as `run:` and `model:`; put a space after each colon");
  } catch (const YamlError& error) {
    throw InputError(file.string() + ":" + std::to_string(error.line()) + ": " + error.what());
  }
}

class EntryReader {
 public:
  explicit EntryReader(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}

  void read(const fs::path& file, const std::string& bytes) {
    // A pipe, as in `troupe train <(make-config)`, has no folder of its own.
    const fs::path folder = fs::is_regular_file(file) ? fs::absolute(file).parent_path() : fs::current_path();
    Flattener flattener(file, folder, diagnostics_);
    flattener.add_members("", parse_file(file, bytes));
    const std::vector<Entry> own = flattener.take();
    chain_.push_back(file);
    for (const Entry& entry : own) {
      if (entry.key == "extends") read_bases(entry);
    }
    chain_.pop_back();
    std::ranges::copy_if(own, std::back_inserter(entries_), [](const Entry& entry) { return entry.key != "extends"; });
  }

  void read_override(const std::string& argument) {
    const std::size_t equals = argument.find('=');
    if (equals == 0 || equals == std::string::npos || !is_valid_utf8(argument)) {
      diagnostics_.refuse(command_line_place, repair_utf8(argument),
                          "is not a setting; write key=value, as in run.steps=20");
      return;
    }
    const std::string key = argument.substr(0, equals);
    try {
      Flattener flattener("", fs::current_path(), diagnostics_);
      flattener.add(key, read_override_value(key, argument.substr(equals + 1)), 1);
      std::ranges::move(flattener.take(), std::back_inserter(entries_));
    } catch (const YamlError& error) {
      diagnostics_.refuse(command_line_place, key,
                          error.what() + ("; in a shell, text is quoted as " + key + "=\"'text'\""));
    }
  }

  std::vector<Entry> take() { return std::move(entries_); }

 private:
  void read_bases(const Entry& entry) {
    if (entry.value.kind == Kind::null) return;
    for (const YamlValue& name : entry.value.kind == Kind::list ? entry.value.items : std::vector{entry.value}) {
      fs::path base;
      std::string bytes;
      try {
        if (name.kind != Kind::scalar) throw InputError("takes a file or a list of files");
        base = resolve_path(name.text, entry.folder);
        bytes = read_file(base);
        refuse_cycle(base);
      } catch (const InputError& error) {
        throw InputError(entry.place + ": extends: " + error.what());
      }
      read(base, bytes);
    }
  }

  void refuse_cycle(const fs::path& base) const {
    std::error_code ignored;
    auto file = std::ranges::find_if(chain_, [&](const fs::path& open) { return fs::equivalent(open, base, ignored); });
    if (file == chain_.end()) return;
    std::string cycle;
    for (; file != chain_.end(); ++file) cycle += file->string() + " -> ";
    throw InputError("the files form a cycle (" + cycle + base.string() + "); remove one `extends`");
  }

  Diagnostics& diagnostics_;
  std::vector<fs::path> chain_;
  std::vector<Entry> entries_;
};

}  // namespace

std::vector<Entry> read_entries(const fs::path& file, const std::vector<std::string>& overrides,
                                Diagnostics& diagnostics) {
  EntryReader reader(diagnostics);
  reader.read(file, read_file(file));
  for (const std::string& argument : overrides) reader.read_override(argument);
  return reader.take();
}

}  // namespace troupe
