#include "engines/scripts/scripts.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string_view>

#include "engines/scripts/programs.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Splits `text` at the characters for which `separates` is true.
template <class Separates>
Words words_between(std::string_view text, Separates separates) {
  Words words;
  for (auto begin = text.begin(); (begin = std::find_if_not(begin, text.end(), separates)) != text.end();) {
    const auto end = std::find_if(begin, text.end(), separates);
    words.emplace_back(begin, end);
    begin = end;
  }
  return words;
}

Words split_at(std::string_view text, std::string_view separators) {
  return words_between(text, [separators](char c) { return separators.find(c) != std::string_view::npos; });
}

Words dotted_names(std::string_view statement) {
  return words_between(statement,
                       [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '_' && c != '.'; });
}

/// Python's statements without their comments, closely enough to find imports. One too many does no harm.
Words python_statements(std::string_view text) {
  Words statements;
  bool continues = false;
  for (const std::string& line : split_at(text, "\r\n")) {
    for (const std::string& piece : split_at(std::string_view(line).substr(0, line.find('#')), ";")) {
      if (!continues) statements.emplace_back();
      std::string& statement = statements.back().append(" ").append(piece);
      const bool is_open = statement.find("import (") != std::string::npos && piece.find(')') == std::string::npos;
      continues = is_open || piece.ends_with('\\');
    }
  }
  return statements;
}

/// The modules that a statement imports, with a leading dot for each level of a relative import.
Words imported_modules(const std::string& statement) {
  const Words names = dotted_names(statement);
  const auto keyword = std::ranges::find_if(names, [](const std::string& name) {
    return name == "import" || name == "__import__" || name.ends_with("import_module");
  });
  if (keyword == names.end()) return {};
  Words modules(keyword + 1, names.end());
  if (keyword - names.begin() < 2 || *(keyword - 2) != "from") return modules;
  const std::string& package = *(keyword - 1);
  for (std::string& name : modules) name.insert(0, package.ends_with('.') ? package : package + ".");
  modules.push_back(package);
  return modules;
}

bool imports_helper(std::string_view text) {
  return std::ranges::any_of(python_statements(text), [](const std::string& statement) {
    const Words modules = imported_modules(statement);
    constexpr std::array helpers{"troupe_reward", "troupe_environment", "troupe_agent", "troupe_algorithm"};
    return std::ranges::find_first_of(modules, helpers) != modules.end();
  });
}

bool has_script_extension(const fs::path& path) {
  constexpr std::array extensions{".py", ".sh", ".bash", ".js",  ".mjs", ".cjs",
                                  ".ts", ".rb", ".pl",   ".lua", ".jl",  ".R"};
  return std::ranges::count(extensions, path.extension().string()) > 0;
}

class ScriptFinder {
 public:
  explicit ScriptFinder(const fs::path& folder) : folder_(folder.empty() ? fs::current_path() : fs::absolute(folder)) {
    add_root(folder_);
    const char* variable = std::getenv("PYTHONPATH");
    for (const std::string& entry : split_at(variable != nullptr ? variable : "", ":")) {
      if (entry.find("-packages") == std::string::npos) add_root(folder_ / entry);
    }
  }

  void add_command(const Words& command) {
    for (std::size_t i = 0; i < command.size(); ++i) {
      const fs::path path = folder_ / command[i];
      const bool is_on_path = i == 0 && command[i].find('/') == std::string::npos;
      if (!is_on_path && is_file(path) && (has_script_extension(path) || names_interpreter(path))) {
        add_entry(path);
      } else if (i > 0 && command[i - 1] == "-m") {
        modules_.insert(command[i] + ".__main__");
      } else {
        follow_shell(command[i], folder_);
      }
    }
  }

  /// Python looks for modules beside the script that it was given, once links are followed.
  void add_entry(const fs::path& path) {
    add_root(fs::canonical(path).parent_path());
    entries_.insert(path.lexically_normal());
    add(path);
  }

  /// A module may extend `sys.path`, so the search repeats until it finds nothing new.
  Scripts finish() {
    for (std::size_t known = 0; known != progress();) {
      known = progress();
      for (const fs::path& root : std::set(roots_)) {
        for (const std::string& name : std::set(modules_)) add_module(root, name);
      }
    }
    Scripts kept;
    for (const auto& [path, text] : scripts_) {
      if (entries_.contains(path) || !is_handled_as_file(path)) kept.emplace(path, text);
    }
    return kept;
  }

 private:
  [[nodiscard]] std::size_t progress() const { return scripts_.size() + roots_.size() + modules_.size(); }

  /// A script that quotes a module's file name may write that file, as with a response's code, and must then import
  /// what it wrote and not a snapshot.
  [[nodiscard]] bool is_handled_as_file(const fs::path& module) const {
    return module.filename() != "__init__.py" && quoted_files_.contains(module.filename());
  }

  void add_root(const fs::path& root) {
    if (std::error_code unreadable; fs::is_directory(root, unreadable)) roots_.insert((root / "").lexically_normal());
  }

  void add(const fs::path& given) {
    const fs::path path = given.lexically_normal();
    if (!is_file(path) || scripts_.contains(path)) return;
    const std::string& text = scripts_[path] = read_file(path);
    if (is_python(path, text)) {
      follow_python(text, path.parent_path());
    } else {
      follow_shell(text, path.parent_path());
    }
  }

  /// Adds a module and the packages that hold it.
  void add_module(fs::path place, const std::string& name) {
    if (name.starts_with('.')) add(place / "__init__.py");
    for (const std::string& part : split_at(name, ".")) {
      add(place / (part + ".py"));
      place /= part;
      add(place / "__init__.py");
    }
    // The rest of such a name is computed, so it may be that of any module in the package.
    if (!name.ends_with('.') || name.starts_with('.')) return;
    for (std::error_code unreadable; const fs::directory_entry& file : fs::directory_iterator(place, unreadable)) {
      if (file.path().extension() == ".py") add(file.path());
    }
  }

  void follow_python(std::string_view text, const fs::path& beside) {
    for (const std::string& statement : python_statements(text)) {
      // Collect quoted file names. Prose, as in a docstring, does not match: it has spaces or ends with its line.
      for (const std::string& piece : split_at(statement + " ", "\"'")) {
        if (piece.ends_with(".py") && piece.find(' ') == std::string::npos)
          quoted_files_.insert(fs::path(piece).filename());
      }
      if (statement.find("sys.path") != std::string::npos) widen_search(statement, beside);
      for (const std::string& name : imported_modules(statement)) {
        const std::size_t levels = std::min(name.find_first_not_of('.'), name.size());
        fs::path package = beside;
        for (std::size_t level = 1; level < levels; ++level) package = package.parent_path();
        if (levels == 0) {
          modules_.insert(name);
        } else {
          add_module(package, name);
        }
      }
    }
  }

  /// For a statement that changes `sys.path`. It is not run, so every folder that its strings could name is searched.
  void widen_search(const std::string& statement, const fs::path& beside) {
    const Words pieces = split_at(statement, "\"'");
    for (const fs::path& start : {folder_, beside, beside.parent_path()}) {
      fs::path joined = start;
      add_root(joined);
      for (std::size_t quoted = 1; quoted < pieces.size(); quoted += 2) add_root(joined /= pieces[quoted]);
    }
  }

  /// A shell wrapper may also generate Python files and run them, so only a file that imports a helper counts as its
  /// script.
  void follow_shell(std::string_view text, const fs::path& beside) {
    const Words words = split_at(text, " \t\r\n;&|\"'");
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (i > 0 && words[i - 1] == "-m") modules_.insert(words[i] + ".__main__");
      if (!words[i].ends_with(".py")) continue;
      for (const fs::path& path : {folder_ / words[i], beside / words[i], beside / fs::path(words[i]).filename()}) {
        if (!is_file(path) || !imports_helper(read_file(path))) continue;
        add_entry(path);
        break;
      }
    }
  }

  fs::path folder_;
  std::set<fs::path> roots_;
  std::set<std::string> modules_;
  std::set<std::string> entries_;
  std::set<std::string> quoted_files_;
  Scripts scripts_;
};

}  // namespace

Scripts read_scripts(const std::vector<std::string>& command, const fs::path& folder,
                     const std::vector<fs::path>& files) {
  ScriptFinder finder(folder);
  finder.add_command(command);
  for (const fs::path& file : files) {
    if (file.extension() == ".py" && is_file(file)) finder.add_entry(file);
  }
  return finder.finish();
}

bool is_python(const fs::path& path, std::string_view text) {
  const std::string_view first_line = text.substr(0, text.find('\n'));
  return path.extension() == ".py" ||
         (first_line.starts_with("#!") && first_line.find("python") != std::string_view::npos);
}

bool uses_python_helper(const Scripts& scripts) {
  return std::ranges::any_of(scripts, [](const auto& script) { return imports_helper(script.second); });
}

bool names_interpreter(const fs::path& path) {
  std::ifstream file(path);
  return file.get() == '#' && file.get() == '!';
}

}  // namespace troupe
