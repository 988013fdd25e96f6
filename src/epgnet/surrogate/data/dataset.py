"""A set of labelled examples in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epgnet._utils.types import BoolArray, Float32Array, IndexArray
from epgnet.surrogate.coarse_epg import ResidualInputBlock
from epgnet.surrogate.encoding import InputBlock


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples with their EPG labels, each truncated or padded to `pulses + 1` events.

    Attributes:
        events: Event tables (signals, events, 4): flip in radians, gap in ms, inversion efficiency, and TE
            in ms. TE is zero where nothing is read out.
        tissues: T1 and T2 in ms, (signals, 2). A `"transfer"` set adds the bound pool's three parameters.
        labels: The signal and its derivatives in ln T1 and ln T2, (signals, events, 3). A
            `"transfer"` set adds that in the bound fraction. For a complex pulse, imaginary parts follow.
        family: The name of each example's family.
        drafts: The coarse EPG signals that a `"prepared"` or `"transfer"` network corrects, (signals,
            events, 3, outputs). It is empty in other sets.
    """

    # The field names are keys in the cached files.
    events: Float32Array
    tissues: Float32Array
    labels: Float32Array
    family: NDArray[np.str_]
    drafts: Float32Array

    def __len__(self) -> int:
        return len(self.tissues)

    def block(
        self, rows: slice | list[int] | IndexArray | BoolArray, events: int | None = None
    ) -> InputBlock:
        """Select examples, in the form that the network takes.

        Args:
            rows: The examples, as a slice, indices or a mask.
            events: The number of events to keep from the start of each example, or None for all.

        Returns:
            Their events and tissues, as arrays that broadcast to (events, signals).
        """
        flip_rad, gap_ms, efficiency, te_ms = np.ascontiguousarray(self.events[rows, :events].T)
        t1_ms, t2_ms, *pool_values = self.tissues[rows].T
        if not self.drafts.size:
            return InputBlock(flip_rad, gap_ms, efficiency, te_ms, t1_ms, t2_ms)
        coarse_signals = self.drafts[rows, :events].swapaxes(0, 1)
        return ResidualInputBlock(
            flip_rad, gap_ms, efficiency, te_ms, t1_ms, t2_ms, coarse_signals, np.array(pool_values)
        )
