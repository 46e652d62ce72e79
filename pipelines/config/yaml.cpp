#include "pipelines/config/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>
#include <utility>

namespace troupe {
namespace {

using Kind = YamlValue::Kind;

/// Aliases of aliases grow exponentially; no config comes near this.
constexpr std::size_t max_aliased_nodes = 100'000;
constexpr std::size_t max_nesting = 64;
constexpr std::size_t max_aliased_bytes = 16U << 20U;

struct Extent {
  std::size_t nodes = 0;
  std::size_t bytes = 0;
  std::size_t depth = 0;

  void include(const YamlValue& value, std::size_t level) {
    ++nodes;
    bytes += value.text.size();
    depth = std::max(depth, level);
    for (const YamlValue& item : value.items) include(item, level + 1);
  }
};

/// YAML::Node would hide repeated keys and allow cycles.
class TreeBuilder final : public YAML::EventHandler {
 public:
  YamlValue root;

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.line = mark.line + 1}, anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (tag.size() > 1 && tag.front() == '!') {
      throw YamlError(mark.line + 1, "the tag " + tag + " has no meaning here; put text that starts with ! in quotes");
    }
    add({.kind = Kind::scalar, .line = mark.line + 1, .text = text, .quoted = tag == "!"}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YamlError(mark.line + 1, "this alias is inside its own anchor; move it out");
    aliased_.include(found->second, open_.size());
    if (aliased_.nodes > max_aliased_nodes || aliased_.bytes > max_aliased_bytes || aliased_.depth > max_nesting) {
      throw YamlError(mark.line + 1, "aliases expand too far; use fewer");
    }
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark.line + 1, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark.line + 1, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  void open(Kind kind, int line, YAML::anchor_t anchor) {
    if (open_.size() == max_nesting) {
      throw YamlError(line, fmt::format("this is nested more than {} levels deep; flatten it", max_nesting));
    }
    open_.emplace_back(YamlValue{.kind = kind, .line = line}, anchor);
  }

  void close() {
    auto [value, anchor] = std::move(open_.back());
    open_.pop_back();
    add(std::move(value), anchor);
  }

  void add(YamlValue value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    if (open_.empty()) {
      root = std::move(value);
    } else {
      open_.back().first.items.push_back(std::move(value));
    }
  }

  std::vector<std::pair<YamlValue, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, YamlValue> anchors_;
  Extent aliased_;
};

/// yaml-cpp reads these as parts of keys, or fails without naming them.
void refuse_pasting_damage(const std::string& text) {
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::size_t start = line.find_first_not_of(" \t\r");
    if (start == std::string::npos || line[start] == '#') continue;
    if (line.front() == '\t') throw YamlError(number, "this line is indented with a tab; YAML needs spaces");
    if (line.starts_with("```")) throw YamlError(number, "this line is a Markdown fence; remove it");
    const std::size_t value_start = line.find_first_not_of(" :\r", line.find(':'));
    const auto is_no_break = [&](std::size_t at) { return at < line.size() && line.compare(at, 2, "\u00a0") == 0; };
    if (is_no_break(start) || is_no_break(value_start)) {
      throw YamlError(number, "this line is laid out with no-break spaces; YAML needs plain ones");
    }
  }
}

YamlValue parse_only_document(const std::string& text) {
  // Without an end marker, yaml-cpp lets an unclosed quote swallow the rest of the file.
  std::istringstream stream(text + (text.ends_with('\n') ? "...\n" : "\n...\n"));
  YAML::Parser parser(stream);
  TreeBuilder first;
  parser.HandleNextDocument(first);
  TreeBuilder rest;
  // The count is bounded because yaml-cpp returns empty documents for ever at a stray comma.
  for (int documents = 0; parser.HandleNextDocument(rest); ++documents) {
    if (rest.root.kind != Kind::null || documents > 2) {
      throw YamlError(rest.root.line, "more follows the end of the YAML document; remove it, or quote the whole value");
    }
  }
  return std::move(first.root);
}

std::string explain(const YAML::Exception& error) {
  if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) return "a quote is still open here; close it";
  if (error.msg.starts_with(YAML::ErrorMsg::INVALID_ESCAPE)) {
    return error.msg + "; put text with backslashes in single quotes";
  }
  return "not valid YAML (" + error.msg + "); check the indentation, and quote text that holds any of : # [ ] { } ,";
}

}  // namespace

YamlValue parse_yaml(const std::string& text) {
  refuse_pasting_damage(text);
  try {
    return parse_only_document(text);
  } catch (const YAML::Exception& error) {
    const auto lines = static_cast<int>(std::ranges::count(text, '\n')) + (text.ends_with('\n') ? 0 : 1);
    throw YamlError(std::clamp(error.mark.line + 1, 1, lines), explain(error));
  }
}

std::optional<bool> yaml_flag(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::string yaml_string(const std::string& text) {
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << text;
  return emitter.c_str();
}

std::string yaml_number(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

}  // namespace troupe
