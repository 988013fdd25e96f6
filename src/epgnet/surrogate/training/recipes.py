"""Settings for training."""

from dataclasses import dataclass, replace
from typing import Any

from epgnet._utils import validation
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.surrogate.architecture import GRU_COUNT, WIDTHS_BY_SIZE
from epgnet.surrogate.domain import DOMAIN_NAMES, is_prepared_scan
from epgnet.surrogate.model import Model

#: The largest value of each integer setting. They are far above any preset, and catch mistyped values.
_MAX_INTEGER_VALUES = {
    "signals": 10**6,
    "test_signals": 10**6,
    "pulses": 10_000,
    "steps": 10**8,
    "batch": 1024,
}
#: The settings that lie between 0 and 1.
_UNIT_INTERVAL_FIELDS = (
    "learning_rate",
    "weight_decay",
    "derivative_weight",
    "short_share",
    "long_share",
    "cardiac_share",
)


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run. `Recipe.preset` returns a complete set to start from.

    Attributes:
        fine_tune: Start from trained weights, not from random ones.
        domain: What the examples cover, and so what the network accepts: `"wide"`, `"paper"`,
            `"prepared"` for any preparations, or `"transfer"` for those and a bound pool.
        signals: The number of training examples.
        test_signals: The number of test examples, for each domain that is scored.
        pulses: The length of the examples.
        steps: The number of weight updates.
        batch: The number of examples in each update.
        optimizer: `"soap"`, with a rate that falls linearly to zero, or `"adam"`, with a constant one.
        learning_rate: The highest rate.
        weight_decay: Decoupled decay of all weights but the biases.
        loss: `"relative"` scales each signal's error by its size. `"mae"` is the mean absolute error.
        derivative_weight: In the relative loss, the weight of the derivatives relative to the signal.
        short_share: The fraction of steps, at the start, that use only the first quarter of each example.
        long_share: The fraction of the other steps that use examples three times as long.
        cardiac_share: The fraction of them that use cardiac examples, a quarter as long.

    Raises:
        ValueError: If a setting is out of range.
    """

    # The names and the order of the fields are hashed into checkpoints.
    fine_tune: bool = True
    domain: str = "wide"
    signals: int = 6000
    test_signals: int = 500
    pulses: int = 1120
    steps: int = 8000
    batch: int = 16
    optimizer: str = "soap"
    learning_rate: float = 2e-3
    weight_decay: float = 0.0
    loss: str = "relative"
    derivative_weight: float = 0.35
    short_share: float = 0.0
    long_share: float = 0.02
    cardiac_share: float = 0.0

    def __post_init__(self) -> None:
        validation.check_type("fine_tune", self.fine_tune, bool, "True")
        validation.check_choice("domain", self.domain, DOMAIN_NAMES)
        validation.check_choice("optimizer", self.optimizer, ("soap", "adam"))
        validation.check_choice("loss", self.loss, ("relative", "mae"))
        for name, max_value in _MAX_INTEGER_VALUES.items():
            vars(self)[name] = validation.check_integer(name, getattr(self, name), 1, max_value)
        for name in _UNIT_INTERVAL_FIELDS:
            vars(self)[name] = validation.check_scalar(name, getattr(self, name), 0, 1)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Recipe":
        """Return a standard recipe, as in `Recipe.preset("paper", steps=500)`.

        Args:
            name: A key of `PRESETS`.
            **changes: Settings that replace the preset's.

        Returns:
            The preset with `changes`.

        Raises:
            ValueError: If `name` is not a preset, or a setting is out of range.
        """
        return replace(PRESETS[validation.check_choice("recipe", name, tuple(PRESETS))], **changes)


#: The standard recipes by name: `"fine_tune"`, `"prepared"`, `"transfer"`, `"scratch"` and `"paper"`.
PRESETS = {
    "fine_tune": Recipe(cardiac_share=0.25),
    "prepared": Recipe(domain="prepared", pulses=280, learning_rate=3e-3),
    "transfer": Recipe(domain="transfer", pulses=400, learning_rate=3e-3),
    "scratch": Recipe(
        fine_tune=False,
        steps=12_000,
        learning_rate=1.5e-2,
        weight_decay=0.01,
        short_share=0.3,
        cardiac_share=0.15,
    ),
    # Liu et al.: 3,000 epochs of 100 batches. They give no learning rate; this is Adam's usual one.
    "paper": Recipe(
        fine_tune=False,
        domain="paper",
        signals=20_000,
        test_signals=10_000,
        steps=300_000,
        batch=200,
        optimizer="adam",
        learning_rate=1e-3,
        loss="mae",
        long_share=0.0,
    ),
}


def get_default_recipe(source: Pulse | Sequence, size: str | int, parent: Model | None) -> Recipe:
    """Return the recipe that `train` uses when its `recipe` is None.

    Args:
        source: The pulse or the sequence to learn.
        size: The name of a size, or the width of the GRUs.
        parent: The network to fine-tune, or None for a shipped one.
    """
    is_prepared = isinstance(source, Sequence) and is_prepared_scan(source)
    if parent and parent.domain.pool_parameters:
        name = "transfer"
    elif is_prepared or (parent and parent.domain.preparations):
        name = "prepared"
    else:
        name = "fine_tune"
    has_shipped_size = size in WIDTHS_BY_SIZE or (size,) * GRU_COUNT in WIDTHS_BY_SIZE.values()
    if parent or has_shipped_size:
        return Recipe.preset(name)
    if name == "fine_tune":
        return Recipe.preset("scratch")
    return Recipe.preset(name, fine_tune=False)
