"""A handle that points into arrays for longer than one call."""

from collections.abc import Callable

from .._library import Handle
from .view import View


class Attached:
    """Keeps the arrays alive, and makes the handle again if their framework has moved them.

    `attach` makes a handle on the views as they then are. `first` is one that has been made.
    """

    def __init__(
        self, attach: Callable[[], Handle], *views: View | None, first: Handle | None = None
    ) -> None:
        self.views = [view for view in views if view]
        self._attach = attach
        self._trackers = [(v, find) for v in self.views if (find := v.framework.tracker(v))]
        # One attribute, so that no thread sees new addresses with the old handle.
        self._current = [view.address for view, _ in self._trackers], first or attach()

    def handle(self) -> Handle:
        """Keep it until the call that uses it has returned."""
        addresses, handle = self._current
        if addresses and addresses != (now := [find() for _, find in self._trackers]):
            for (view, _), address in zip(self._trackers, now, strict=True):
                view.address = address
            handle = self._attach()
            self._current = now, handle
        return handle
