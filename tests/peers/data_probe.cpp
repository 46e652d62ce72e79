// Usage: data_probe MODEL prompts|examples SETTINGS FILE...
// Prints each row as Troupe loads it. SETTINGS is a JSON object of `data:` keys.

#include <nlohmann/json.hpp>

#include <iostream>

#include "engines/data/examples.h"
#include "engines/data/load_prompts.h"
#include "engines/hub/model_source.h"
#include "engines/support/error.h"
#include "engines/text/text_codec.h"

int main(int count, char** arguments) try {
  using nlohmann::json;
  const troupe::ModelSource model = troupe::open_model(arguments[1], troupe::WeightAccess::none);
  const auto codec = std::make_shared<troupe::TextCodec>(model.name, model.files);
  const json keys = json::parse(arguments[3]);
  const troupe::DataSettings settings{.prompt_key = keys.value("prompt_key", "prompt"),
                                      .label_key = keys.value("label_key", "label"),
                                      .chat_template = keys.value("chat_template", true)};
  const troupe::DataSource source(arguments + 4, arguments + count);
  if (arguments[2] == std::string("examples")) {
    const auto examples = troupe::load_examples(source, settings, codec, 1U << 20U).examples;
    for (std::size_t index = 0; index < examples->size(); ++index) {
      const troupe::Example example = examples->at(index);
      std::cout << json{{"ids", example.tokens}, {"mask", example.mask}} << '\n';
    }
    return 0;
  }
  const troupe::PromptLimits limits{.label_problem = [](const std::string&) { return std::nullopt; }};
  const auto prompts = troupe::load_prompts(source, settings, codec, limits).prompts;
  for (std::size_t index = 0; index < prompts->size(); ++index) {
    const troupe::Prompt prompt = prompts->at(index);
    std::cout << json{{"text", prompt.text}, {"label", prompt.label}, {"columns", prompt.columns}} << '\n';
  }
} catch (const troupe::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
