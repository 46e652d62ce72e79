#include "pipelines/config/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "engines/support/lower_case.h"
#include "pipelines/config/yaml_escapes.h"
#include "pipelines/config/yaml_layout.h"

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

bool is_merge_key(const YamlValue& key) {
  return key.text == "<<" && !key.quoted;
}

/// A map's own key replaces a merged one whole, and of several merged maps the first wins.
void expand_merges(YamlValue& map) {
  std::vector<YamlValue> own;
  std::vector<YamlValue> sources;
  std::set<std::string> names;
  for (std::size_t i = 0; i + 1 < map.items.size(); i += 2) {
    YamlValue& value = map.items[i + 1];
    if (!is_merge_key(map.items[i])) {
      names.insert(map.items[i].text);
      own.push_back(std::move(map.items[i]));
      own.push_back(std::move(value));
    } else if (value.kind == Kind::list) {
      sources.insert(sources.begin(), value.items.begin(), value.items.end());
    } else {
      sources.insert(sources.begin(), std::move(value));
    }
  }
  map.items.clear();
  for (YamlValue& source : sources) {
    if (source.kind != Kind::map) throw YamlError(source.line, "<<: merges maps only; write `<<: *anchor`");
    for (std::size_t i = 0; i < source.items.size(); i += 2) {
      if (!names.insert(source.items[i].text).second) continue;
      map.items.emplace_back(std::move(source.items[i])).merged = true;
      map.items.push_back(std::move(source.items[i + 1]));
    }
  }
  std::ranges::move(own, std::back_inserter(map.items));
}

/// The name of a standard tag, `?` for none on a plain node, or `!` for none on a quoted one.
std::string read_tag(std::string tag, int line, const std::set<std::string>& known) {
  constexpr std::string_view standard = "tag:yaml.org,2002:";
  if (tag.size() <= 1) return tag;
  if (tag.starts_with(standard)) tag.replace(0, standard.size(), "!!");
  if (!known.contains(tag)) {
    throw YamlError(line, "the tag " + tag + " has no meaning here; put text that starts with ! in quotes");
  }
  return tag;
}

/// YAML::Node would hide repeated keys and allow cycles.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string_view document) : document_(document) {}

  YamlValue root;
  YamlLayout layout;

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.line = mark.line + 1}, anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    const int line = mark.line + 1;
    const std::string_view source = document_.substr(std::min<std::size_t>(mark.pos, document_.size()));
    const std::string type = read_tag(tag, line, {"!!str", "!!int", "!!float", "!!bool", "!!null"});
    YamlValue value{.kind = Kind::scalar,
                    .line = line,
                    .text = mended_scalar(text, source),
                    .quoted = type == "!" || type == "!!str"};
    if (type == "!!float" && text.find_first_of(".eE") == std::string::npos) value.text += ".0";
    layout.add_node(line, flow_depth_ > 0, value.quoted);
    add(type == "!!null" ? YamlValue{.line = line} : std::move(value), anchor);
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

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    read_tag(tag, mark.line + 1, {"!!seq", "!!python/tuple"});
    open(Kind::list, mark.line + 1, anchor, style);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    read_tag(tag, mark.line + 1, {"!!map"});
    open(Kind::map, mark.line + 1, anchor, style);
  }
  void OnMapEnd() override { close(); }

 private:
  void open(Kind kind, int line, YAML::anchor_t anchor, YAML::EmitterStyle::value style) {
    if (open_.size() == max_nesting) {
      throw YamlError(line, fmt::format("this is nested more than {} levels deep; flatten it", max_nesting));
    }
    layout.add_node(line, flow_depth_ > 0, /*encloses=*/false);
    if (flow_depth_ > 0 || style == YAML::EmitterStyle::Flow) ++flow_depth_;
    open_.emplace_back(YamlValue{.kind = kind, .line = line}, anchor);
  }

  void close() {
    auto [value, anchor] = std::move(open_.back());
    open_.pop_back();
    if (flow_depth_ > 0) --flow_depth_;
    if (value.kind == Kind::map) expand_merges(value);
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

  std::string_view document_;
  std::vector<std::pair<YamlValue, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, YamlValue> anchors_;
  Extent aliased_;
  int flow_depth_ = 0;
};

YamlValue parse_only_document(const std::string& text, TreeBuilder& first) {
  // Without an end marker, yaml-cpp lets an unclosed quote swallow the rest of the file.
  std::istringstream stream(text + (text.ends_with('\n') ? "...\n" : "\n...\n"));
  YAML::Parser parser(stream);
  parser.HandleNextDocument(first);
  TreeBuilder rest(text);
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
  const std::string document = with_pairs_joined(text);
  TreeBuilder builder(document);
  try {
    YamlValue root = parse_only_document(document, builder);
    builder.layout.refuse_damage(text);
    return root;
  } catch (const YAML::Exception& error) {
    const auto lines = static_cast<int>(std::ranges::count(text, '\n')) + (text.ends_with('\n') ? 0 : 1);
    const int line = std::clamp(error.mark.line + 1, 1, lines);
    builder.layout.refuse_damage(text, line);
    throw YamlError(line, explain(error));
  }
}

std::optional<bool> yaml_flag(std::string word) {
  word = lower_case(std::move(word));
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
