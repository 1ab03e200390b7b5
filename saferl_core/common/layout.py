"""Where things lie in a row of inputs: the observation, then the past that networks also read."""

from dataclasses import dataclass
from typing import Any

MAX_PAST = 32  # steps, of actions and of readings

Rows = Any  # [rows, columns], as a NumPy array or a tensor


@dataclass(frozen=True)
class Layout:
    """A row is the observation, `history` executed actions and `window` earlier readings.

    Both are newest first. Methods return pieces, which the caller joins with its own library.
    """

    obs_size: int
    action_size: int
    history: int = 0
    window: int = 0

    @property
    def obs(self) -> slice:
        return slice(0, self.obs_size)

    @property
    def last_action(self) -> slice:
        return slice(self.obs_size, self.obs_size + self.action_size)

    @property
    def actions(self) -> slice:
        return slice(self.obs_size, self.obs_size + self.history * self.action_size)

    @property
    def readings(self) -> slice:
        return slice(self.actions.stop, self.size)

    @property
    def size(self) -> int:
        return self.actions.stop + self.window * self.obs_size

    @property
    def depth(self) -> int:
        """The steps of an episode after which a row holds nothing from before it."""
        return max(self.history, self.window)

    def pieces(self, obs: Rows, history: Rows, readings: Rows) -> list[Rows]:
        """Of a past that may be longer than this layout's."""
        return [
            obs,
            history[:, : self.history * self.action_size],
            readings[:, : self.window * self.obs_size],
        ]

    def after(self, inputs: Rows, action: Rows, next_obs: Rows) -> list[Rows]:
        """The inputs one step later."""
        pieces = [next_obs]
        if self.history:
            pieces += [action, inputs[:, self.actions][:, : -self.action_size]]
        if self.window:
            pieces += [inputs[:, self.obs], inputs[:, self.readings][:, : -self.obs_size]]
        return pieces
