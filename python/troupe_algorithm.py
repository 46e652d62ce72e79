"""Turns a PyTorch function into `algorithm.loss: command` or `algorithm.advantage: command`.

    import troupe_algorithm

    def reinforce(logprobs, advantages):
        return -advantages * logprobs

    troupe_algorithm.serve_loss(reinforce)

Troupe puts this module on the command's PYTHONPATH. docs/python.md describes the functions.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

# It comes before PyTorch, so that nothing which is printed can be taken for a reply.
from troupe_reward import _answer_lines, _named, _needed_columns, _ShapeError, _take_standard_streams

import torch  # isort: skip

__all__ = ["serve_advantage", "serve_loss"]

_DIFFERENTIABLE = ("logprobs", "entropy")


def serve_loss(function: Callable[..., Any]) -> None:
    """`function` is given one response, as tensors of shape [1, tokens], and returns each token's loss."""
    _answer_lines(_Loss(function), *_take_standard_streams())


def serve_advantage(function: Callable[..., Any]) -> None:
    """`function` is given one group's rewards, and returns an advantage for each response or for each token."""
    _answer_lines(_Advantage(function), *_take_standard_streams())


class _Served:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = inspect.signature(function).parameters

    def _call(self, offered: dict[str, Any]) -> Any:
        if unknown := _needed_columns(self._parameters, offered):
            hint = "; `reference_logprobs` needs algorithm.kl.coef" if "reference_logprobs" in unknown else ""
            raise _ShapeError(f"it asks for `{unknown[0]}`, and can be given {', '.join(offered)}{hint}")
        return self._function(**_named(self._parameters, offered))


class _Loss(_Served):
    """Troupe sends only the tokens that are not masked, and then the gradient by their losses."""

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        with torch.enable_grad():
            return self._backward(request) if request["call"] == "backward" else self._forward(request)

    def _forward(self, request: dict[str, Any]) -> dict[str, Any]:
        mask = _tensor(request["mask"])
        kept = mask.bool()
        columns = {name: _tensor(text) for name, text in request["columns"].items()}
        self._leaves = [columns[name].requires_grad_() for name in _DIFFERENTIABLE]
        whole = {name: torch.zeros_like(mask).masked_scatter(kept, values) for name, values in columns.items()}
        by_response = {name: values[None].split(request["lengths"], 1) for name, values in whole.items()}
        results = []
        for index, own_mask in enumerate(mask[None].split(request["lengths"], 1)):
            # The copies let the function change its arguments in place.
            offered = {name: parts[index].clone() for name, parts in by_response.items()}
            returned = self._call({**offered, "mask": own_mask.clone(), "options": request["options"]})
            results.append(_token_values(returned, own_mask))
        if any(result.keys() != results[0].keys() for result in results):
            raise _ShapeError("it must return the same metrics for every response")
        joined = {name: torch.cat([result[name] for result in results])[kept] for name in results[0]}
        self._losses = joined.pop("loss")
        if not self._losses.requires_grad:
            raise _ShapeError("its result has no gradient; compute it from `logprobs` with PyTorch's operations")
        return {"losses": _hex(self._losses), "metrics": {name: _hex(values) for name, values in joined.items()}}

    def _backward(self, request: dict[str, Any]) -> dict[str, Any]:
        gradients = torch.autograd.grad(
            self._losses, self._leaves, _tensor(request["gradient"]), materialize_grads=True
        )
        return {name: _hex(gradient) for name, gradient in zip(_DIFFERENTIABLE, gradients)}  # noqa: B905 - Python 3.8


def _token_values(returned: Any, mask: torch.Tensor) -> dict[str, torch.Tensor]:
    """The loss and the metrics of one response, each with a value for every token."""
    values = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss = values.get("loss")
    if not isinstance(loss, torch.Tensor) or loss.ndim == 0:
        raise _ShapeError(
            f"it returned {returned!r:.100}; return a tensor with each token's loss, which algorithm.aggregation then"
            ' weights and sums, or a dict with that as "loss"'
        )
    spread = {}
    for name, value in values.items():
        tensor = torch.as_tensor(value, dtype=torch.float32, device="cpu")
        if tensor.numel() not in (1, mask.numel()):
            raise _ShapeError(f"it returned {name!r} with the shape {list(tensor.shape)} for {mask.numel()} tokens")
        spread[str(name)] = tensor.flatten().expand(mask.numel())
    return spread


class _Advantage(_Served):
    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        lengths = torch.tensor(request["lengths"])
        exists = torch.arange(int(lengths.max())) < lengths[:, None]
        mask, rewards = (
            torch.zeros(exists.shape).masked_scatter(exists, _tensor(request[key])) for key in ("mask", "rewards")
        )
        offered = {
            "rewards": rewards.sum(1),
            "token_rewards": rewards,
            "mask": mask.clone(),
            "options": request["options"],
        }
        advantages = torch.as_tensor(self._call(offered), dtype=torch.float32, device="cpu")
        if advantages.shape not in (mask.shape, mask.shape[:1], (len(mask), 1)):
            raise _ShapeError(
                f"it returned the shape {list(advantages.shape)}; return [{len(mask)}], for each response, or"
                f" {list(mask.shape)}, for each token"
            )
        advantages = advantages.reshape(len(mask), -1).where(mask.bool(), 0)
        if not advantages.isfinite().all():
            raise _ShapeError(f"it gave the rewards {offered['rewards'].tolist()} an advantage that is not finite")
        return {"advantages": _hex(advantages[exists])}


def _tensor(digits: str) -> torch.Tensor:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.float32) if digits else torch.zeros(0)


def _hex(values: torch.Tensor) -> str:
    buffer = bytearray(4 * values.numel())
    if buffer:
        torch.frombuffer(buffer, dtype=torch.float32).copy_(values.detach())
    return buffer.hex()
