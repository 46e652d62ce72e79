// Shows the Python tests what the training engine computes. Reads one JSON request from standard input and prints one
// JSON reply. The gradient goes to the file named in the request: raw fp32, in the order of the reply's `tensors`.

#include <nlohmann/json.hpp>

#include <exception>
#include <iostream>

#include "engines/algorithms/loss_registry.h"
#include "engines/support/files.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

using nlohmann::json;

TrainingResponse read_response(const json& source) {
  TrainingResponse response;
  source.at("tokens").get_to(response.tokens);
  source.at("weights").get_to(response.weights);
  source.at("columns").get_to(response.columns);
  for (const json& kept : source.at("kept")) response.kept.append(kept.get<std::vector<Token>>());
  return response;
}

TrainingBatch read_batch(const json& groups, double temperature) {
  TrainingBatch batch{.temperature = temperature};
  for (const json& source : groups) {
    TrainingGroup& group = batch.groups.emplace_back();
    source.at("prompt").get_to(group.prompt);
    for (const json& response : source.at("responses")) group.responses.push_back(read_response(response));
  }
  return batch;
}

json write_tensors(const NamedTensors& tensors, const std::string& path) {
  json index = json::array();
  write_file(path, [&](std::ostream& out) {
    for (const std::string& name : tensors.names()) {
      const TensorData tensor = tensors.read(name);
      out.write(reinterpret_cast<const char*>(tensor.values.data()),
                static_cast<std::streamsize>(tensor.values.size() * sizeof(float)));
      index.push_back({{"name", name}, {"shape", tensor.shape}});
    }
  });
  return index;
}

json probe(const json& request) {
  const bool critic = request.value("critic", false);
  TrainingEngineSettings settings{.model = open_model(request.at("model")),
                                  .head = critic ? Head::value : Head::policy};
  settings.micro_batch_tokens = request.value("micro_batch_tokens", settings.micro_batch_tokens);
  settings.recompute_activations = request.value("recompute_activations", false);
  settings.balance_coef = request.value("balance_coef", 0.0);
  if (request.value("bf16", false)) settings.placement.dtype = ComputeType::bf16;
  settings.lora.rank = request.value("lora_rank", 0);
  const auto engine = training_engines().make("replicated", settings);
  const LossSettings loss_settings{.name = request.value("loss", critic ? "value" : "ppo"),
                                   .teacher_coef = request.value("teacher_coef", 0.0)};
  const auto loss = losses().make(loss_settings.name, loss_settings);

  json outputs = json::array();
  double loss_sum = 0.0;
  for (const json& groups : request.at("batches")) {
    const TrainingBatch batch = read_batch(groups, request.value("temperature", 1.0));
    for (const std::vector<float>& response : engine->forward(batch).outputs) outputs.push_back(response);
    loss_sum += engine->accumulate(batch, *loss)[total::loss];
  }
  return {{"outputs", outputs},
          {"loss", loss_sum},
          {"tensors", write_tensors(*engine->gradients(), request.at("gradient_file"))}};
}

}  // namespace
}  // namespace troupe

int main() {
  try {
    std::cout << troupe::probe(nlohmann::json::parse(std::cin)) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
