#include "engines/ops/common/autograd.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <utility>

#include "engines/support/interrupt.h"

namespace troupe {
namespace {

using torch::autograd::AutogradContext;

struct Recording : torch::CustomClassHolder {
  Tensors outputs;
  Backward backward;
  std::size_t inputs = 0;
  std::stop_token interrupt = interrupt_token();  ///< On a GPU the backward pass runs on autograd's thread.
};

struct KernelFunction : torch::autograd::Function<KernelFunction> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Recording>& recording) {
    context->set_materialize_grads(false);
    context->saved_data["recording"] = c10::IValue::make_capsule(recording);
    return std::exchange(recording->outputs, {});
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    auto& recording = static_cast<Recording&>(*context->saved_data.at("recording").toCapsule());
    const InterruptScope interruptible(recording.interrupt);
    throw_if_interrupted();
    for (at::Tensor& gradient : gradients) {
      if (gradient.defined()) gradient = gradient.contiguous();
    }
    // Dropping the closure frees the activations that it holds, layer by layer.
    Tensors result = std::exchange(recording.backward, nullptr)(gradients);
    result.resize(recording.inputs + 1);
    return result;
  }
};

}  // namespace

bool needs_backward(at::TensorList inputs) {
  return c10::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, [](const at::Tensor& input) { return input.defined() && input.requires_grad(); });
}

Tensors with_backward(at::TensorList inputs, Tensors outputs, Backward backward) {
  while (!inputs.back().defined()) inputs = inputs.slice(0, inputs.size() - 1);
  const auto recording = c10::make_intrusive<Recording>();
  recording->outputs = std::move(outputs);
  recording->backward = std::move(backward);
  recording->inputs = inputs.size();
  return KernelFunction::apply(inputs, recording);
}

at::Tensor with_side_gradients(const at::Tensor& carrier, const Tensors& others, std::function<Tensors()> gradients) {
  if (!needs_backward(others)) return carrier;
  Tensors inputs = others;
  inputs.push_back(carrier);
  return with_backward(inputs, {carrier.variable_data()}, [gradients = std::move(gradients)](const Tensors& d) {
    Tensors all = gradients();
    all.push_back(d[0]);
    return all;
  })[0];
}

std::function<at::Tensor()> input_for_backward(const at::Tensor& input, at::TensorList weights,
                                               std::function<at::Tensor()> remake) {
  if (!needs_backward(weights)) return nullptr;
  return remake ? std::move(remake) : [input] { return input; };
}

void run_backward(const Tensors& outputs, const Tensors& gradients) {
  Tensors roots;
  Tensors root_gradients;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!gradients[index].defined() || !outputs[index].requires_grad()) continue;
    roots.push_back(outputs[index]);
    root_gradients.push_back(gradients[index]);
  }
  if (!roots.empty()) torch::autograd::backward(roots, root_gradients);
}

Tensors recomputed(const Tensors& inputs, std::function<Tensors(const Tensors&)> body) {
  if (!needs_backward(inputs)) return body(inputs);
  Tensors outputs;
  {
    const c10::AutoGradMode off(false);
    outputs = body(inputs);
  }
  return with_backward(inputs, std::move(outputs), [inputs, body = std::move(body)](const Tensors& gradients) {
    Tensors leaves;
    for (const at::Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_());
    const c10::AutoGradMode on(true);
    run_backward(body(leaves), gradients);
    for (at::Tensor& leaf : leaves) leaf = at::Tensor(leaf.grad());
    return leaves;
  });
}

const at::Tensor& gradient_of(const at::Tensor& parameter) {
  if (!parameter.grad().defined()) parameter.mutable_grad() = at::zeros_like(parameter, at::kFloat);
  return parameter.grad();
}

}  // namespace troupe
