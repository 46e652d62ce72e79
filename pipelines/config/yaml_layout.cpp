#include "pipelines/config/yaml_layout.h"

#include <iterator>
#include <sstream>

#include "pipelines/config/yaml.h"

namespace troupe {

void YamlLayout::add_node(int line, bool in_flow, bool encloses) {
  lines_.try_emplace(line, Line{.in_flow = in_flow}).first->second.encloses = encloses;
}

void YamlLayout::refuse_damage(const std::string& text, int last_line) const {
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; number < last_line && std::getline(lines, line);) {
    ++number;
    const std::size_t start = line.find_first_not_of(" \t\r");
    if (start == std::string::npos || line[start] == '#') continue;
    const auto next = lines_.upper_bound(number);
    const Line nearest = next == lines_.begin() ? Line() : std::prev(next)->second;
    if (nearest.encloses && !lines_.contains(number) && number != last_line) continue;
    if (line.front() == '\t' && !nearest.in_flow && line[start] != '}' && line[start] != ']') {
      throw YamlError(number, "this line is indented with a tab; YAML needs spaces");
    }
    if (line.starts_with("```")) throw YamlError(number, "this line is a Markdown fence; remove it");
    const std::size_t colon = line.find(':');
    const auto is_no_break = [&](std::size_t at) { return at < line.size() && line.compare(at, 2, "\u00a0") == 0; };
    if (is_no_break(start) ||
        (colon < line.find_first_of("\"'#") && is_no_break(line.find_first_not_of(" :", colon)))) {
      throw YamlError(number, "this line is laid out with no-break spaces; YAML needs plain ones");
    }
  }
}

}  // namespace troupe
