"""A score under resampling, from which two rows are compared."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Draws(NamedTuple):
    """The score itself, and then that of each resample. Like items are resampled alike.

    `freedom` counts the independent units, less the strata within which they are drawn.
    """

    values: "NDArray[np.float64]"
    freedom: int
