"""Models whose coefficients are derived, as a force is from a potential."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from itolab.engine.frameworks import Framework
    from itolab.sde.batch.functions import Functions
    from itolab.sde.coefficients import Coefficients
    from itolab.sde.model import SDE
    from itolab.sde.parameters import Wanted
    from itolab.sde.reading import Reader


class Finite:
    """A drift, or the object whose method it is, that may be defined only for a time."""

    horizon = math.inf
    """The last time at which the model is defined."""


class Recipe(Finite, ABC):
    """Given as an SDE's drift, it stands for the diffusion too. It prints as its equations."""

    wanted: Wanted

    @abstractmethod
    def coefficients(self, reader: Reader) -> Coefficients:
        """The graphs, for the reader's dimension and parameters."""

    def functions(
        self, model: SDE, framework: Framework, x: Any, span: tuple[float, float]
    ) -> Functions | None:
        """The coefficients for a batch in JAX or PyTorch, unless evaluating the graphs will do."""
        return None

    def states(self, x0: Any) -> tuple[str, ...] | None:
        """The components' names that a start implies, if the model states none."""
        return None


def check_horizon(model: SDE, span: tuple[float, float]) -> None:
    owner = getattr(model.drift, "__self__", model.drift)
    if isinstance(owner, Finite) and max(span) > owner.horizon * (1 + 1e-6):
        raise ValueError(
            f"t reaches {max(span):g}, but this model is defined only up to T = {owner.horizon:g}"
        )
