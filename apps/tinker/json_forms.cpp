#include "apps/tinker/json_forms.h"

#include <nlohmann/json.hpp>

#include <limits>
#include <utility>

#include "apps/tinker/age.h"
#include "apps/tinker/tensor_reader.h"

namespace troupe::tinker {
namespace {

constexpr std::int64_t most_samples = 4096;
constexpr std::size_t most_stops = 4096;
constexpr std::int64_t most_likeliest = 1024;
constexpr std::int64_t longest_ttl = std::int64_t{100} * 365 * 24 * 3600;
constexpr std::int64_t any_count = std::numeric_limits<std::int32_t>::max();

std::int32_t count(const Field& field, std::int32_t otherwise, std::int64_t low, std::int64_t high = any_count) {
  return field ? static_cast<std::int32_t>(field.whole(low, high)) : otherwise;
}

std::vector<Token> read_input(const Field& input) {
  std::vector<Token> all;
  for (const Field& chunk : input["chunks"].items()) {
    chunk["type"].require("encoded_text");
    std::vector<Token> tokens = chunk["tokens"].tokens();
    if (all.empty()) {
      all = std::move(tokens);
    } else {
      all.insert(all.end(), tokens.begin(), tokens.end());
    }
  }
  return all;
}

std::vector<std::int64_t> whole_numbers(const Field& list) {
  std::vector<std::int64_t> numbers;
  for (const Field& item : list.items()) numbers.push_back(item.whole());
  return numbers;
}

GivenTensor read_tensor(const Field& tensor) {
  GivenTensor given{.values = tensor["data"].floats()};
  if (tensor["shape"]) given.shape = whole_numbers(tensor["shape"]);
  if (const Field starts = tensor["sparse_crow_indices"]) {
    given.sparse = {.starts = whole_numbers(starts), .columns = whole_numbers(tensor["sparse_col_indices"])};
  }
  return given;
}

Encrypt read_encryption(const Field& recipients) {
  constexpr std::size_t most_recipients = 10;
  if (!recipients || recipients.items().empty()) return nullptr;
  if (recipients.items().size() > most_recipients) recipients.refuse("has more than 10 entries");
  std::vector<AgeRecipient> keys;
  for (const Field& recipient : recipients.items()) {
    const std::optional<AgeRecipient> key = parse_age_recipient(recipient.text());
    if (!key) recipient.refuse("is not an X25519 recipient, as in age1...; this server supports no other kind");
    keys.push_back(*key);
  }
  return std::bind_front(age_encrypt, keys);
}

SamplingSettings read_sampling(const Field& params) {
  SamplingSettings sampling{.temperature = params["temperature"].number(1),
                            .top_k = std::max(0, count(params["top_k"], 0, -1)),
                            .top_p = params["top_p"].number(1)};
  const Field stop = params["stop"];
  if (!stop) return sampling;
  const std::vector<Field> stops = stop.is_text() ? std::vector{stop} : stop.items();
  if (stops.size() > most_stops) stop.refuse("has more than " + std::to_string(most_stops) + " entries");
  sampling.ignore_eos = stops.empty();
  for (const Field& each : stops) {
    if (each.is_text()) {
      sampling.stop.push_back(each.text());
    } else {
      sampling.stop_tokens.push_back(count(each, 0, 0));
    }
  }
  return sampling;
}

Json json_of(const Problem& problem) {
  return {{"error", problem.text}, {"category", problem.by_user ? "user" : "server"}};
}

Json json_of(const TextResult& texts) {
  return texts;
}

Json json_of(const StepMetrics& step) {
  return {{"metrics", step.metrics}};
}

Json json_of(const PassResult& pass) {
  Json outputs = Json::array();
  const auto tensor = [](const std::vector<float>& values, std::size_t width) -> Json {
    const Json shape = width > 0 ? Json::array({values.size() / width, width}) : Json::array({values.size()});
    return {{"data", values}, {"dtype", "float32"}, {"shape", shape}};
  };
  for (const DatumOutputs& datum : pass.outputs) {
    Json& fields = outputs.emplace_back();
    fields[pass.name] = tensor(datum.values, datum.width);
    if (!datum.losses.empty()) fields["elementwise_loss"] = tensor(datum.losses, 0);
  }
  return {{"loss_fn_output_type", "ArrayRecord"}, {"loss_fn_outputs", outputs}, {"metrics", pass.metrics}};
}

/// A position without any is null.
Json likeliest_of(const std::vector<Token>& ids, const std::vector<float>& logprobs, std::size_t positions) {
  Json rows = Json::array_t(positions);
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (logprobs[at] != no_logprob) rows[at / (ids.size() / positions)].push_back(Json::array({ids[at], logprobs[at]}));
  }
  return rows;
}

Json json_of(const SampleResult& sample) {
  Json json{{"type", "sample"}};
  for (const Response& response : sample.responses) {
    json["sequences"].push_back({{"tokens", response.tokens},
                                 {"logprobs", response.logprobs},
                                 {"stop_reason", response.finish == Finish::stop ? "stop" : "length"}});
    if (const Likeliest& top = response.likeliest; !top.empty()) {
      json["sequences"].back()["topk_logprobs"] = likeliest_of(top.ids, top.logprobs, response.tokens.size());
    }
  }
  if (sample.prompt) json["prompt_logprobs"] = sample.prompt->logprobs;  // NaN is written as null.
  if (const auto& scores = sample.prompt; scores && !scores->likeliest.empty()) {
    json["topk_prompt_logprobs"] = likeliest_of(scores->likeliest, scores->likeliest_logprobs, scores->logprobs.size());
  }
  return json;
}

}  // namespace

ModelRecipe read_recipe(const Field& body) {
  const std::string role = body["model_role"].optional_text().value_or("policy");
  if (role != "policy" && role != "critic") body["model_role"].refuse("must be policy or critic");
  const Field lora = body["lora_config"];
  ModelRecipe recipe{.critic = role == "critic", .lora_rank = lora ? lora["rank"].whole() : 0};
  if (recipe.lora_rank == 0) return recipe;
  if (lora["seed"]) recipe.lora_seed = lora["seed"].bits();
  if (lora["train_attn"].flag(true)) recipe.lora_targets.emplace_back("attention");
  if (lora["train_mlp"].flag(true)) recipe.lora_targets.emplace_back("mlp");
  if (lora["train_unembed"].flag(true)) recipe.lora_targets.emplace_back("unembedding");
  if (recipe.lora_targets.empty()) lora.refuse("trains nothing; set train_attn, train_mlp or train_unembed");
  return recipe;
}

Pass read_pass(const Field& input, bool backward) {
  Pass pass{.loss = input["loss_fn"].text(), .backward = backward};
  for (const auto& [key, value] : input["loss_fn_config"].members()) {
    if (value.is_text()) {
      pass.config[key] = value.text();
    } else {
      pass.config[key] = value.number();
    }
  }
  TensorReader reader;
  for (const Field& given : input["data"].items()) {
    Datum& datum = pass.data.emplace_back(Datum{.input = read_input(given["model_input"])});
    for (const auto& [name, tensor] : given["loss_fn_inputs"].members()) reader.add(datum, name, read_tensor(tensor));
    if (const Field spans = given["loss_fn_input_spans"]) spans.refuse("is supported only in a protobuf request");
  }
  return pass;
}

OptimizerSettings read_optimizer(const Field& body) {
  if (const Field other = body["optimizer_params"]) other.refuse("is not supported; this server has only AdamW");
  const Field adam = body["adam_params"];
  if (!adam) adam.refuse("is required");
  const auto read = [&](const char* name, double otherwise, bool is_decay = false) {
    const double value = adam[name].number(otherwise);
    if (value < 0) adam[name].refuse("must be at least 0");
    if (value > std::numeric_limits<float>::max()) adam[name].refuse("is not finite in fp32");
    if (is_decay && value >= 1) adam[name].refuse("must be below 1");
    return value;
  };
  if (read("eps", 1) < 1e-30) adam["eps"].refuse("must be at least 1e-30, or it would vanish in fp32");
  return {.lr = read("learning_rate", 1e-4),
          .beta1 = read("beta1", 0.9, true),
          .beta2 = read("beta2", 0.95, true),
          .eps = read("eps", 1e-12),
          .weight_decay = read("weight_decay", 0),
          .grad_clip = read("grad_clip_norm", 0)};
}

SaveOperation read_save(const Field& body, const char* kind, std::int64_t number) {
  const Field recipients = body["age_encryption_recipients"];
  if (std::string_view(kind) != saved_kind::external) recipients.require_unused();
  const SavedPath path{body["model_id"].text(), kind, body["path"].optional_text().value_or(std::to_string(number))};
  return {.path = SavedPath::parse(path.uri()),
          .overwrite = body["overwrite"].flag(false),
          .ttl_seconds = read_ttl(body),
          .metadata = body["user_metadata"].texts(),
          .encrypt = read_encryption(recipients)};
}

std::optional<std::int64_t> read_ttl(const Field& body) {
  const Field ttl = body["ttl_seconds"];
  return ttl ? std::optional(ttl.whole(1, longest_ttl)) : std::nullopt;
}

SamplerOperation read_sampler(const Field& body, std::int64_t number) {
  const std::string kind = body["kind"].optional_text().value_or("snapshot");
  if (kind != "snapshot" && kind != "inflight") body["kind"].refuse("must be snapshot or inflight");
  return {.number = number, .inflight = kind == "inflight"};
}

SampleOperation read_sample(const Field& body, std::uint64_t seed) {
  for (const char* name : {"target_prompt_logprobs", "prompt_alt_tokens_k"}) body[name].require_unused();
  const Field params = body["sampling_params"];
  SampleOperation operation{.request = {.prompt = read_input(body["prompt"]), .sampling = read_sampling(params)}};
  operation.seed = params["seed"] ? params["seed"].bits() : seed;
  operation.max_tokens = count(params["max_tokens"], any_count, 1);
  operation.samples = count(body["num_samples"], 1, 1, most_samples);
  operation.likeliest = count(body["topk_sample_logprobs"], 0, 0, most_likeliest);
  operation.records = body["record_stability_info"].flag(false);
  const std::int32_t likeliest = count(body["topk_prompt_logprobs"], 0, 0, most_likeliest);
  if (body["prompt_logprobs"].flag(false) || likeliest > 0) operation.request.score_prompt = likeliest;
  if (const Field last = body["prompt_logprobs_last_n"]) operation.scored_tokens = last.whole(1);
  return operation;
}

std::string to_json_text(const Result& result) {
  return to_text(std::visit([](const auto& each) { return json_of(each); }, result));
}

}  // namespace troupe::tinker
