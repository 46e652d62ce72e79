#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace troupe {

using Tensors = std::vector<at::Tensor>;

/// Gets each output's gradient, undefined if that output was not used, and returns those of the leading inputs.
using Backward = std::function<Tensors(const Tensors&)>;

/// True if gradients are being recorded and one of the defined `inputs` needs one.
bool needs_backward(at::TensorList inputs);

/// Makes fresh `outputs`, computed outside autograd, differentiable. `backward` runs at most once. It must not capture
/// the outputs, since they own it and that would be a cycle. Undefined inputs may come last.
Tensors with_backward(at::TensorList inputs, Tensors outputs, Backward backward);

/// Returns `carrier` as it is. When the backward pass reaches it, `others` get the gradients that `gradients` gives
/// then.
at::Tensor with_side_gradients(const at::Tensor& carrier, const Tensors& others, std::function<Tensors()> gradients);

/// The function from which a matrix product's backward pass gets its input. It is null if no weight trains, so that the
/// input is not kept.
std::function<at::Tensor()> input_for_backward(const at::Tensor& input, at::TensorList weights,
                                               std::function<at::Tensor()> remake);

/// Backpropagates from `outputs`, and adds to the gradients of the leaves. Undefined `gradients` count as zero.
void run_backward(const Tensors& outputs, const Tensors& gradients);

/// Activation checkpointing: runs `body` without keeping its activations, and again in the backward pass.
Tensors recomputed(const Tensors& inputs, std::function<Tensors(const Tensors&)> body);

/// A parameter's gradient in fp32, made zero if it has none. Kernels add to it instead of returning a tensor of its
/// size.
const at::Tensor& gradient_of(const at::Tensor& parameter);

}  // namespace troupe
