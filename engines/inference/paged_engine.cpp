#include "engines/inference/paged_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engines/inference/model_runner.h"
#include "engines/inference/scheduler.h"
#include "engines/inference/weight_adopter.h"
#include "engines/model/families/families.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/support/error.h"
#include "engines/support/random.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

/// With fewer rows a pass mostly waits for the weights to arrive from memory, and a trainer uses the cores better.
constexpr Index full_batch_rows = 24;
constexpr std::chrono::milliseconds yield_time{10};

class PagedEngine final : public InferenceEngine {
 public:
  explicit PagedEngine(const InferenceEngineSettings& settings)
      : settings_(settings),
        layout_(std::make_shared<ModelLayout>(read_architecture(settings.model), Head::policy)),
        adopter_(settings, layout_),
        limits_(scheduler_limits(settings, *layout_)),
        scheduler_(limits_, settings.prefix_cache),
        runner_(settings, layout_, adopter_, limits_) {
    if (settings.max_batch < 1) throw InputError("the inference engine's max_batch must be at least 1");
    if (settings.prefill_tokens < 1) throw InputError("the inference engine's prefill_tokens must be at least 1");
    if (settings.quantization != Quantization::none && !can_quantize(settings.placement)) {
      throw InputError("generator.quantization: int8 needs the AVX2 or AVX-512 kernels; set it to none");
    }
  }

  [[nodiscard]] std::shared_ptr<const NamedTensors> prepare(
      const std::shared_ptr<const NamedTensors>& tensors) const override {
    return adopter_.adopt(tensors);
  }

  void install(const WeightSnapshot& weights) override {
    if (last_pinned_.source.expired()) last_pinned_ = {};
    WeightSnapshot adopted = adopt(weights);
    if (settings_.quantization == Quantization::int8) adopted.tensors = adopter_.quantized(*adopted.tensors);
    latest_ = std::move(adopted);
    scheduler_.invalidate(/*started_too=*/settings_.kv_on_update == KvOnUpdate::recompute);
  }

  void submit(SampleRequest request, const std::optional<WeightSnapshot>& pinned) override {
    if (!pinned && !latest_.tensors) throw std::logic_error("a group was submitted before any weights were installed");
    if (scheduler_.contains(request.id)) throw InputError(fmt::format("request {} is already queued", request.id));
    check_sampling(request.sampling);
    check_prompt(request.prompt);
    if (request.record_likeliest < 0) throw InputError("the number of likeliest tokens must not be negative");
    fit_draws(request);
    for (const Draw& draw : request.draws) check_begun(draw.begun);
    std::optional<WeightSnapshot> adopted = pinned ? std::optional(adopt_pinned(*pinned)) : std::nullopt;
    if (request.score_prompt) {
      prompt_scores_[request.id] =
          runner_.score(*adopted.value_or(latest_).tensors, request.prompt, *request.score_prompt);
    }
    ActiveGroup& group = scheduler_.add(std::move(request), std::move(adopted));
    for (ActiveResponse& active : group.responses) resume_response(active, group.request.sampling);
  }

  void cancel(std::uint64_t id) override {
    scheduler_.remove(id);
    prompt_scores_.erase(id);
    release_memory_if_idle();
  }

  [[nodiscard]] std::vector<SampledGroup> partial_groups() const override {
    std::vector<SampledGroup> groups;
    for (const ActiveGroup& group : scheduler_.groups()) {
      SampledGroup& partial = groups.emplace_back(SampledGroup{.id = group.request.id});
      for (const ActiveResponse& active : group.responses) partial.responses.push_back(active.response);
    }
    return groups;
  }

  [[nodiscard]] bool has_work() const override { return !scheduler_.empty(); }

  InferenceProgress step() override {
    if (scheduler_.empty()) return {};
    if (std::vector<SampledGroup> complete = take_finished(); !complete.empty()) {
      return {.finished = std::move(complete)};
    }
    const BatchPlan& plan = scheduler_.plan(latest_);
    const bool thin = plan.tokens.rows() < std::min(full_batch_rows, settings_.max_batch);
    if (thin && on_cpu() && !wait_for_idle_cores(yield_time)) return {.yielded = true};

    const std::vector<DrawnToken> drawn = run(plan);
    scheduler_.commit();
    InferenceProgress progress{.sampled_tokens = std::ssize(drawn), .prefilled_tokens = plan.prefilled_tokens()};
    for (std::size_t index = 0; index < drawn.size(); ++index) {
      const BatchPlan::NextToken& next = plan.next_tokens[index];
      if (std::isfinite(drawn[index].logprob)) {
        record(next, drawn[index], plan.weights->version);
        continue;
      }
      // Broken pinned weights fail only their own group, but broken latest weights fail the engine.
      if (!next.group->pinned) throw std::runtime_error(unusable(plan.weights->version));
      progress.failed[next.group->request.id] = unusable(plan.weights->version);
    }
    for (const auto& [id, reason] : progress.failed) cancel(id);
    progress.finished = take_finished();
    return progress;
  }

 private:
  [[nodiscard]] const Architecture& model() const { return layout_->architecture; }
  [[nodiscard]] bool on_cpu() const { return settings_.placement.device == DeviceKind::cpu; }

  /// Groups with the same weights share one copy of them, and so their passes and their prefixes.
  [[nodiscard]] WeightSnapshot adopt(const WeightSnapshot& weights) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<const NamedTensors>& known = copies_[weights.tensors];
    std::shared_ptr<const NamedTensors> tensors = known.lock();
    if (!tensors) known = tensors = adopter_.adopt(weights.tensors);
    return {.version = weights.version, .tensors = std::move(tensors)};
  }

  [[nodiscard]] WeightSnapshot adopt_pinned(const WeightSnapshot& weights) {
    WeightSnapshot adopted = adopt(weights);
    last_pinned_ = {.source = weights.tensors, .copy = adopted.tensors != weights.tensors ? adopted.tensors : nullptr};
    return adopted;
  }

  static void check_sampling(const SamplingSettings& sampling) {
    const bool valid = std::isfinite(sampling.temperature) && sampling.temperature >= 0 && sampling.top_k >= 0 &&
                       sampling.top_p > 0 && sampling.top_p <= 1;
    if (!valid) throw InputError("temperature and top-k must be at least 0, and top-p above 0 and at most 1");
    if (std::ranges::any_of(sampling.stop, &std::string::empty)) throw InputError("a stop string must not be empty");
  }

  void check_prompt(const std::vector<Token>& prompt) const {
    if (prompt.empty()) throw InputError("the prompt has no tokens; give it some text");
    if (std::ssize(prompt) >= model().context) {
      throw InputError(fmt::format("the prompt's {} tokens leave no room in the model's context of {}; shorten it",
                                   prompt.size(), model().context));
    }
    model().check_tokens(prompt);
  }

  void fit_draws(SampleRequest& request) const {
    if (request.draws.empty()) throw InputError("a request must ask for at least one response");
    const Index prompt = std::ssize(request.prompt);
    for (Draw& draw : request.draws) {
      if (draw.max_new_tokens < 1) throw InputError("max_new_tokens must be at least 1");
      draw.max_new_tokens = static_cast<std::int32_t>(std::min<Index>(draw.max_new_tokens, model().context - prompt));
      if (pages_for(prompt) + pages_for(draw.max_new_tokens) > scheduler_.pool().capacity()) {
        throw InputError(
            fmt::format("the KV cache holds {} tokens, too few for a prompt of {} and a response of {}; "
                        "raise generator.kv_cache_gb",
                        scheduler_.pool().capacity() * page_tokens, prompt, draw.max_new_tokens));
      }
    }
  }

  void check_begun(const Response& begun) const {
    const std::size_t tokens = begun.tokens.size();
    if (begun.logprobs.size() != tokens || begun.versions.size() != tokens ||
        (!begun.mask.empty() && begun.mask.size() != tokens) ||
        (!begun.kept.empty() && begun.kept.ends.size() != tokens)) {
      throw InputError("a response that has begun needs a log-probability and a version for each of its tokens");
    }
    const Routing& routing = begun.routing;
    if (!routing.empty() && (routing.width == 0 || routing.width != model().routing.width() ||
                             std::ssize(routing.experts) % routing.width != 0)) {
      throw InputError("a response that has begun has the routing of another model");
    }
    model().check_tokens(begun.tokens);
  }

  /// Restores a partly sampled response to the state that sampling it in this engine would have left.
  void resume_response(ActiveResponse& active, const SamplingSettings& sampling) const {
    Response& response = active.response;
    if (active.finished) {
      if (response.finish == Finish::length) response.text = settings_.text->spell_turn(response.tokens);
      return;
    }
    response.text.clear();
    if (!has_stop_strings(sampling)) return;
    for (std::size_t index = 0; index < response.tokens.size(); ++index) {
      active.bytes += settings_.text->spelling(response.tokens[index]);
      if (!response.mask.empty() && response.mask[index] == 0) active.bytes.clear();
    }
  }

  std::vector<SampledGroup> take_finished() {
    std::vector<SampledGroup> finished = scheduler_.take_finished();
    for (SampledGroup& group : finished) {
      if (auto scores = prompt_scores_.extract(group.id)) group.prompt = std::move(scores.mapped());
    }
    release_memory_if_idle();
    return finished;
  }

  void release_memory_if_idle() {
    if (!scheduler_.empty()) return;
    if (settings_.shares_device) scheduler_.evict_unused();
    if (settings_.shares_device || last_pinned_.source.expired()) last_pinned_ = {};
    runner_.release_memory(/*holds_pages=*/scheduler_.pool().available() < scheduler_.pool().capacity());
  }

  std::vector<DrawnToken> run(const BatchPlan& plan) {
    draws_.clear();
    for (const BatchPlan::NextToken& next : plan.next_tokens) {
      const SampleRequest& request = next.group->request;
      const std::uint64_t position = next.group->responses[next.response].response.tokens.size();
      draws_.push_back({.row = next.output,
                        .settings = &request.sampling,
                        .uniform = random_uniform({request.draws[next.response].seed, position}),
                        .likeliest = request.record_likeliest});
    }
    try {
      return runner_.run(plan, draws_);
    } catch (...) {
      scheduler_.abandon();
      throw;
    }
  }

  static std::string unusable(Version version) {
    return fmt::format(
        "version {} of the weights gives logits that are not finite, and is unusable; "
        "if it was trained, lower the learning rate",
        version);
  }

  void record(const BatchPlan::NextToken& next, const DrawnToken& drawn, Version version) {
    const SampleRequest& request = next.group->request;
    ActiveResponse& active = next.group->responses[next.response];
    Response& response = active.response;
    response.likeliest.continue_at(response.tokens.size(), drawn.likeliest);
    response.tokens.push_back(drawn.token);
    response.logprobs.push_back(drawn.logprob);
    response.versions.push_back(version);
    if (!response.mask.empty()) response.mask.push_back(1);
    if (!drawn.kept.empty()) response.kept.append(drawn.kept);

    const bool stop_token =
        std::ranges::count(request.sampling.stop_tokens, drawn.token) > 0 ||
        (!request.sampling.ignore_eos && std::ranges::count(settings_.text->stop_tokens(), drawn.token) > 0);
    if (stop_token || completes_stop_string(active, request.sampling)) {
      response.finish = Finish::stop;
    } else if (std::ssize(response.tokens) < request.draws[next.response].max_new_tokens) {
      return;
    }
    const std::span<const Token> tokens = response.tokens;
    response.text =
        stop_token ? settings_.text->spell(tokens.first(tokens.size() - 1)) : settings_.text->spell_turn(tokens);
    scheduler_.finish(active);
  }

  [[nodiscard]] bool stops_at_end_tag(const SamplingSettings& sampling) const {
    return !sampling.ignore_eos && !settings_.text->end_of_turn_text().empty();
  }

  [[nodiscard]] bool has_stop_strings(const SamplingSettings& sampling) const {
    return !sampling.stop.empty() || stops_at_end_tag(sampling);
  }

  bool completes_stop_string(ActiveResponse& active, const SamplingSettings& sampling) const {
    if (!has_stop_strings(sampling)) return false;
    const std::size_t searched = active.bytes.size();
    active.bytes += settings_.text->spelling(active.response.tokens.back());
    const auto completes = [&](const std::string& stop) {
      return active.bytes.find(stop, searched - std::min(searched, stop.size() - 1)) != std::string::npos;
    };
    return std::ranges::any_of(sampling.stop, completes) ||
           (stops_at_end_tag(sampling) && completes(settings_.text->end_of_turn_text()));
  }

  InferenceEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  WeightAdopter adopter_;
  SchedulerLimits limits_;
  Scheduler scheduler_;
  ModelRunner runner_;
  WeightSnapshot latest_;
  std::map<std::weak_ptr<const NamedTensors>, std::weak_ptr<const NamedTensors>, std::owner_less<>> copies_;
  /// It outlives its groups, since an episode or a client soon asks for the same weights again.
  struct {
    std::weak_ptr<const NamedTensors> source;
    std::shared_ptr<const NamedTensors> copy;
  } last_pinned_;
  std::vector<TokenDraw> draws_;
  std::map<std::uint64_t, PromptScores> prompt_scores_;  ///< Of unfinished groups.
};

}  // namespace

bool can_quantize(Placement placement) {
  return cpu_kernels(placement) != nullptr;
}

std::shared_ptr<InferenceEngine> make_paged_engine(const InferenceEngineSettings& settings) {
  return std::make_shared<PagedEngine>(settings);
}

}  // namespace troupe
