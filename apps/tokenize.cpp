#include <nlohmann/json.hpp>

#include "apps/commands.h"
#include "apps/json_input.h"
#include "apps/terminal.h"
#include "engines/data/prompt_format.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/paths.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::vector<Token> tokenize(const TextCodec& codec, const Json& request) {
  if (request.contains("text") == request.contains("messages")) {
    throw InputError(R"(give one of the keys "text" and "messages")");
  }
  if (request.contains("text")) {
    if (!request["text"].is_string()) throw InputError(R"("text" is not a string; put it in double quotes)");
    return codec.encode(request["text"].get_ref<const std::string&>(), true);
  }
  if (!request["messages"].is_array()) {
    throw InputError(R"("messages" is not a list; write [{"role": "user", "content": "..."}])");
  }
  const std::string columns = request.dump();
  return codec.encode(codec.render_chat(request["messages"], chat_variables({}, columns)), false);
}

}  // namespace

int tokenize_command(const std::string& model) {
  const ModelSource source = open_model(resolve_model_path(model, std::filesystem::current_path()), WeightAccess::none);
  const TextCodec codec(source.name, source.files);
  const auto answer = [&](const Json& request) { print_result(Json{{"ids", tokenize(codec, request)}}.dump() + '\n'); };
  JsonInput input;
  while (input.next(true, answer)) {
  }
  return exit_status::done;
}

}  // namespace troupe
