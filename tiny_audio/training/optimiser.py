"""The optimiser and its schedule."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tiny_audio.training.stage import Stage


@dataclass(frozen=True)
class Optimiser:
    betas: Sequence[float]
    warmup: float
    clip_norm: float
    muon: bool

    def build(
        self,
        parts: Mapping[str, list[nn.Parameter]],
        matrices: Set[nn.Parameter],
        hidden: Set[nn.Parameter],
        stage: Stage,
        dtype: torch.dtype,
    ) -> dict[str, Any]:
        """Rates rise over the warm-up, then fall linearly to zero. Unsharded `hidden` matrices may use Muon."""
        groups: dict[tuple[str, bool, bool], list[nn.Parameter]] = {}
        for part, weights in parts.items():
            for weight in weights:
                kind = part, weight in matrices, self.muon and weight.ndim == 2 and weight in hidden
                groups.setdefault(kind, []).append(weight)
        settings = [
            {"params": weights, "lr": stage.lr[part], "weight_decay": stage.weight_decay * decays, "muon": muon}
            for (part, decays, muon), weights in groups.items()
        ]
        optimizer = AdamWithMuon(settings, (self.betas[0], self.betas[1]), dtype)
        rising = max(1.0, self.warmup * stage.steps)

        def factor(step: int) -> float:
            return min((step + 1) / rising, (stage.steps - step) / max(1.0, stage.steps - rising), 1.0)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class AdamWithMuon(torch.optim.Optimizer):
    """AdamW, except that groups marked `muon` step along their orthogonalised momentum.

    torch's own Muon is always in bf16, which many CPUs only emulate, and would be a second optimiser for Lightning.
    """

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float], dtype: torch.dtype) -> None:
        super().__init__(groups, {"betas": betas})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            (self._muon if group["muon"] else self._adamw)(weights, group)
        return loss

    def _adamw(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                moments = {name: torch.zeros_like(weight) for name in ("mean", "square")}
                self.state[weight] = moments | {"count": weight.new_zeros(())}
        mean, square, count = ([self.state[weight][name] for weight in weights] for name in ("mean", "square", "count"))
        beta1, beta2 = group["betas"]
        fixed = {"eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
        rates = {"lr": group["lr"], "weight_decay": group["weight_decay"], "beta1": beta1, "beta2": beta2}
        adamw(weights, [weight.grad for weight in weights], mean, square, [], count, **rates, **fixed)  # type: ignore[arg-type,misc]

    def _muon(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        for weight in weights:
            assert weight.grad is not None
            momentum = self.state[weight].setdefault("mean", torch.zeros_like(weight)).lerp_(weight.grad, 0.05)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            # Scaled to the usual size of an AdamW update, so that one rate serves both.
            direction = _orthogonalise(weight.grad.lerp(momentum, 0.95).to(self.dtype))
            weight.sub_(direction, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1, by Newton-Schulz iteration with Keller Jordan's coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
