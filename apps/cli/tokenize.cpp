#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/cli/json_input.h"
#include "apps/console/terminal.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/paths.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::vector<Token> tokenize(const PromptFormat& format, const Json& request) {
  // If "text" or "messages" is present, "prompt" is just another column.
  const std::size_t forms = request.count("text") + request.count("messages");
  if (forms > 1 || (forms == 0 && !request.contains("prompt"))) {
    throw InputError(R"(give one of the keys "text", "prompt" and "messages")");
  }
  if (request.contains("text")) {
    if (!request["text"].is_string()) throw InputError(R"("text" is not a string; put it in double quotes)");
    return format.codec().encode(request["text"].get_ref<const std::string&>(), true);
  }
  const std::string fields = request.dump();
  if (forms == 0) return format.make(request["prompt"], Row(fields)).tokens;
  if (!request["messages"].is_array()) {
    throw InputError(R"("messages" is not a list; write [{"role": "user", "content": "..."}])");
  }
  if (!format.settings().chat_template) throw InputError(R"(the model has no default chat template; give "text")");
  return format.preview(request["messages"], Row(fields));
}

}  // namespace

int tokenize_command(const std::string& model) {
  const ModelSource source = open_model(resolve_model_path(model, std::filesystem::current_path()), WeightAccess::none);
  const auto codec = std::make_shared<const TextCodec>(source.name, source.files);
  const PromptFormat format({.chat_template = codec->has_chat_template()}, codec);
  const auto answer = [&](const Json& request) {
    print_result(Json{{"ids", tokenize(format, request)}}.dump() + '\n');
  };
  JsonInput input;
  while (input.next(true, answer)) {
  }
  return exit_status::done;
}

}  // namespace troupe
