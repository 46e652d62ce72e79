#include "apps/cli/program.h"

#include <CLI/CLI.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <functional>

#include "apps/cli/commands.h"
#include "apps/cli/signals.h"
#include "apps/cli/subcommands.h"
#include "apps/console/terminal.h"
#include "engines/support/memory.h"
#include "engines/support/open_file_limit.h"
#include "pipelines/config/config_secrets.h"
#include "pipelines/config/spelling.h"
#include "pipelines/deploy/node_program.h"

namespace troupe {
namespace {

using Handler = std::function<int()>;

/// Unlike CLI::Range, this check refuses NaN and describes the valid values in words.
CLI::Validator number_check(const std::string& wanted, bool (*holds)(double)) {
  return {[=](const std::string& text) {
            double value = 0.0;
            const bool good = CLI::detail::lexical_cast(text, value) && std::isfinite(value) && holds(value);
            return good ? "" : "got '" + text + "'; give a number " + wanted;
          },
          ""};
}

std::pair<CLI::App*, std::shared_ptr<ConfigArguments>> add_config_command(CLI::App& app, const char* name,
                                                                          const char* help,
                                                                          int (*run)(const ConfigArguments&),
                                                                          Handler& chosen) {
  const auto arguments = std::make_shared<ConfigArguments>();
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("CONFIG", arguments->file, "A YAML file")->required()->type_name("");
  command.add_option("OVERRIDE", arguments->overrides, "key=value, as in policy.lr=1e-5")->type_name("");
  command.callback([=, &chosen] { chosen = [=] { return run(*arguments); }; });
  return {&command, arguments};
}

void add_model_option(CLI::App& command, std::string& model) {
  command.add_option("--model", model, "A Hugging Face folder, a hub name or builtin:tiny")->required();
}

void add_generate(CLI::App& app, Handler& chosen) {
  const auto arguments = std::make_shared<GenerateArguments>();
  const CLI::Validator from_zero = number_check("from 0", [](double value) { return value >= 0.0; });
  const CLI::Validator above_zero = number_check("above 0", [](double value) { return value > 0.0; });
  const CLI::Validator fraction =
      number_check("above 0, up to 1", [](double value) { return value > 0.0 && value <= 1.0; });
  const CLI::Validator size =
      number_check("above 0, up to 1e6", [](double value) { return value > 0.0 && value <= 1e6; });
  SamplingSettings& sampling = arguments->sampling;

  CLI::App& command = *app.add_subcommand("generate", "Answer prompts, as JSON Lines from standard input");
  command.footer(R"(In:  {"prompt": "text"} or {"prompt": [{"role": "user", "content": "text"}]})"
                 "\n"
                 R"(Out: {"response", "response_ids", "logprobs", "finish"}, in the same order)");
  add_model_option(command, arguments->model);
  command.add_option("--max-new-tokens", arguments->max_new_tokens, "Or what the model's context leaves")
      ->check(above_zero)
      ->capture_default_str();
  command.add_option("--temperature", sampling.temperature, "0 is greedy")->check(from_zero)->capture_default_str();
  command.add_option("--top-k", sampling.top_k, "0 keeps every token")->check(from_zero)->capture_default_str();
  command.add_option("--top-p", sampling.top_p, "Applied to what top-k leaves")->check(fraction)->capture_default_str();
  command.add_option("--stop", sampling.stop, "End a response at this text; may be repeated")
      ->allow_extra_args(false)
      ->check([](const std::string& text) { return text.empty() ? "is empty; give some text" : ""; });
  command.add_option("--seed", arguments->seed, "With a line's position, it fixes the response")
      ->check(from_zero)
      ->capture_default_str();
  command.add_flag("--ignore-eos", sampling.ignore_eos, "Sample on past stop tokens");
  CLI::Option* raw = command.add_flag_callback(
      "--no-chat-template", [=] { arguments->data.chat_template = false; }, "Continue each text as it is");
  command.add_option("--system-prompt", arguments->data.system_prompt, "For prompts with no system message")
      ->excludes(raw);
  const auto set_batch = [=](std::int64_t rows) { arguments->generator.max_batch = {.value = rows, .is_auto = false}; };
  command
      .add_option_function<std::int64_t>("--max-batch", set_batch,
                                         "Responses decoded together; by default 64, or 256 on a GPU")
      ->check(size);
  command
      .add_option("--kv-cache-gb", arguments->generator.kv_cache_gb,
                  "The KV cache's budget; by default a share of the memory")
      ->check(size);
  const auto set_device = [=](const std::string& name) {
    if (name != "auto") arguments->device = name == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
  };
  const auto set_dtype = [=](const std::string& name) {
    if (name != "auto") arguments->dtype = name == "bf16" ? ComputeType::bf16 : ComputeType::fp32;
  };
  command.add_option_function<std::string>("--device", set_device, "By default the GPU, if this host has one")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  command.add_option_function<std::string>("--dtype", set_dtype, "By default bf16 on a GPU that has it, or else fp32")
      ->check(CLI::IsMember({"auto", "fp32", "bf16"}));
  const auto set_quantization = [=](const std::string& name) {
    arguments->generator.quantization = name == "int8" ? Quantization::int8 : Quantization::none;
  };
  command
      .add_option_function<std::string>("--quantization", set_quantization,
                                        "int8 is faster on a CPU, and rounds the weights")
      ->check(CLI::IsMember({"none", "int8"}));
  command.add_option("--threads", arguments->threads, "The most cores to use; by default all")->check(above_zero);
  command.callback([=, &chosen] { chosen = [=] { return generate_command(*arguments); }; });
}

void add_tokenize(CLI::App& app, Handler& chosen) {
  const auto model = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("tokenize", "Turn text or chats into ids, as JSON Lines from standard input");
  command.footer(R"(In:  {"text": "..."}, or {"messages": [...]}, rendered with a generation prompt)"
                 "\n"
                 R"(Out: {"ids": [...]})");
  add_model_option(command, *model);
  command.callback([=, &chosen] { chosen = [=] { return tokenize_command(*model); }; });
}

void add_subcommand(CLI::App& app, const Subcommand& subcommand, Handler& chosen) {
  CLI::App& command = *app.add_subcommand(subcommand.name, subcommand.help);
  command.footer(subcommand.footer);
  const auto given = std::make_shared<Arguments>();
  for (const Parameter& parameter : subcommand.parameters) {
    if (parameter.repeats) {
      command.add_option(parameter.name, given->repeated, parameter.help);
      continue;
    }
    const auto keep = [given, name = parameter.name](const std::string& value) { (*given)[name] = value; };
    CLI::Option* option = parameter.is_flag
                              ? command.add_flag_callback(
                                    parameter.name, [keep] { keep(""); }, parameter.help)
                              : command.add_option_function<std::string>(parameter.name, keep, parameter.help);
    option->required(parameter.required);
  }
  command.callback([=, &chosen, run = subcommand.run] { chosen = [=] { return run(*given); }; });
}

void refuse_unknown_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::find(names, word) != names.end()) return;
  const auto nearest = nearest_name(word, names);
  throw InputError("unknown command '" + word + "'; " +
                   (nearest ? "did you mean " + *nearest + "?" : "see troupe --help"));
}

/// Overwrites secrets in `argv`, because every user of the host can read a process's arguments from that memory.
void hide_secret_arguments(int argc, const char* const* argv) {
  if (argv[0] != program_invocation_name) return;  // This is not the process's real argv.
  for (int index = 1; index < argc; ++index) {
    if (argv[index] != argv[index - 1] + std::string_view(argv[index - 1]).size() + 1) return;
    std::ranges::copy(without_secrets(argv[index]), const_cast<char*>(argv[index]));
  }
}

/// Gives the command that the arguments name, ready to run.
Handler parse_arguments(int argc, const char* const* argv) {
  Handler chosen;
  CLI::App app("Troupe post-trains language models with asynchronous reinforcement learning.", "troupe");
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  app.require_subcommand(0, 1);
  const auto [train, training] =
      add_config_command(app, "train", "Train, and write the run folder", train_command, chosen);
  train->add_flag("--resume", training->resume, "Go on from the newest whole checkpoint, or start if there is none");
  add_config_command(app, "check", "Report every mistake in config, model and data, without loading weights",
                     check_command, chosen);
  const auto [config, shown] = add_config_command(
      app, "config", "Print every setting of a run, with defaults and overrides", config_command, chosen);
  config->add_flag("--resume", shown->resume, "With the overrides that the run's earlier launches had");
  add_config_command(app, "eval", "Score model.path on data.eval, and print the metrics as JSON", eval_command, chosen);
  add_config_command(app, "serve", "Serve the Tinker API and OpenAI's, so that a client owns the loop", serve_command,
                     chosen);
  add_generate(app, chosen);
  add_tokenize(app, chosen);
  for (const Subcommand& subcommand : {doctor_subcommand(), grade_subcommand(), node_subcommand(), console_subcommand(),
                                       status_subcommand(), control_subcommand()}) {
    add_subcommand(app, subcommand, chosen);
  }
  app.footer(
      "Start with: troupe train configs/quickstart.yaml\n"
      "Exit status: 0 done, 1 failed, 2 bad input, 75 stopped by a signal and saved");

  if (argc > 1) refuse_unknown_command(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return [status = app.exit(request)] { return status; };
  } catch (const CLI::ParseError& error) {
    const auto used = app.get_subcommands();
    throw InputError(error.what() +
                     ("; see troupe " + (used.empty() ? "" : used.front()->get_name() + " ") + "--help"));
  }
  hide_secret_arguments(argc, argv);
  if (chosen) return chosen;
  std::fputs(app.help().c_str(), stderr);
  return [] { return exit_status::bad_input; };
}

}  // namespace

int main(int argc, const char* const* argv) {
  program_can_be_node = true;
  raise_open_file_limit();
  keep_freed_memory();
  exit_on_signals();
  stop_with_caller();
  log_to_terminal();
  try {
    const Handler command = parse_arguments(argc, argv);
    return command();
  } catch (const InputError& error) {
    spdlog::error(error.what());
    return exit_status::bad_input;
  } catch (const std::exception& error) {
    spdlog::error(error.what());
    return exit_status::failed;
  }
}

}  // namespace troupe
