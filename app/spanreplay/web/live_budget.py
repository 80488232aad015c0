"""The cap on what the console's live reruns spend. It is counted in the store, across restarts and services."""

from __future__ import annotations

import logging
from datetime import timedelta

from spanreplay.recording import ModelStep
from spanreplay.replay.engine.budget import Budget, BudgetError, highest_price
from spanreplay.store import StoreUnavailableError
from spanreplay.store.sql.charges import LiveCharges
from spanreplay.text.units import format_duration
from spanreplay.wording.figures import dollars

log = logging.getLogger("spanreplay.web")


class LiveBudget(Budget):
    """At most `limit` US dollars in any stretch of `period`.

    The most that a call can cost is stored before it is sent, and corrected afterwards. So a crash gives nothing back,
    and a call that another service has under way counts in full.
    """

    limit: float

    def __init__(self, charges: LiveCharges, limit: float, period: timedelta) -> None:
        super().__init__(limit)
        self._charges = charges
        self._period = period
        self._charge_keys: list[int] = []  # one for each amount in `_under_way`

    def standing(self) -> str:
        """Say how much of the cap is used."""
        used = self._charges.total(self._period)
        return f"{dollars(used)} of the {dollars(self.limit)} allowed in {format_duration(self._period)} is spent"

    def require_room(self, call: ModelStep) -> None:
        """Raise if this call would be refused now."""
        with self._lock:
            self._require_room("a model call", highest_price(call))

    def charge_lost_attempt(self, call: ModelStep) -> None:
        most = highest_price(call)
        with self._lock:
            self._charges.add(most, self._period)
            if self._charges.total(self._period) > self.limit:
                raise self._too_costly("trying again an unanswered model call", most)
            self.calls += 1

    def _set_aside(self, most: float) -> bool:
        with self._lock:
            self._require_room("a model call", most)
            if self.spent + sum(self._under_way) + most > self.limit:
                return False
            if (key := self._charges.add(most, self._period, self.limit)) is None:
                return False  # another service took the room
            self._under_way.append(most)
            self._charge_keys.append(key)
            self.calls += 1
            return True

    def _settle(self, most: float, charge: float) -> None:
        with self._lock:
            place = self._under_way.index(most)
            del self._under_way[place]
            try:
                self._charges.correct(self._charge_keys.pop(place), charge)
            except StoreUnavailableError as error:  # the answer is paid for, and must not be lost over this
                log.warning("a live call stays charged at the most that it could cost: %s", error)

    def _require_room(self, what: str, most: float) -> None:
        """Raise unless the call fits beside what is spent. This service's calls under way may yet leave room."""
        self.spent = max(self._charges.total(self._period) - sum(self._under_way), 0.0)
        if self.spent + most > self.limit:
            raise self._too_costly(what, most)

    def _too_costly(self, what: str, most: float) -> BudgetError:
        return BudgetError(
            f"The console's budget has no room for {what} that could cost {dollars(most)}: {self.standing()}. "
            "Lower max_tokens, run the command on your own keys, or raise the cap of `spanreplay serve --live-budget`."
        )
