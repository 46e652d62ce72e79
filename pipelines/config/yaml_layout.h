#pragma once

#include <limits>
#include <map>
#include <string>

namespace troupe {

/// Where a document's nodes start, to tell copy-and-paste damage from the same characters inside a string.
class YamlLayout {
 public:
  /// `encloses` is for a quoted or block scalar, whose further lines are text.
  void add_node(int line, bool in_flow, bool encloses);

  /// Throws YamlError for tabs, no-break spaces and Markdown fences that lay out the lines up to `last_line`. yaml-cpp
  /// reads them as parts of keys, or fails without naming them.
  void refuse_damage(const std::string& text, int last_line = std::numeric_limits<int>::max()) const;

 private:
  struct Line {
    bool in_flow = false;   ///< Whether its first node is inside [] or {}.
    bool encloses = false;  ///< Whether its last node is a quoted or block scalar.
  };

  std::map<int, Line> lines_;
};

}  // namespace troupe
