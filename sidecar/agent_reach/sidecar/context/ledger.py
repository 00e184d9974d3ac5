"""The accounts of the chains that began at this sidecar.

A budget copied to five children would be five budgets, so one account is kept and nested calls ask it.
"""

from __future__ import annotations

import msgspec

from agent_reach.errors import BudgetExceeded, Unavailable


class Account(msgspec.Struct, gc=False):
    token_budget: int
    max_calls: int
    expires: float
    tokens: int = 0
    calls: int = 1
    unsettled: int = 1

    def check_tokens(self) -> None:
        if self.tokens >= self.token_budget:
            raise BudgetExceeded(
                f"The chain has spent {self.tokens} tokens of its `token_budget` of {self.token_budget}. "
                "Raise it to go on.",
                limit="token_budget",
            )


class Ledger:
    """An account stays while one of its calls may be running, and at most until the chain's deadline."""

    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}

    def open(self, account_id: str, account: Account) -> None:
        account.check_tokens()
        self.accounts[account_id] = account

    def get(self, account_id: str) -> Account:
        if account_id not in self.accounts:
            raise Unavailable(
                "This chain has ended, or the sidecar where it began has restarted. Start a new call."
            )
        return self.accounts[account_id]

    def charge(self, account_id: str) -> None:
        account = self.get(account_id)
        account.check_tokens()
        if account.calls >= account.max_calls:
            raise BudgetExceeded(
                f"The chain has made all {account.max_calls} calls that `chain.max_calls` allows. "
                "Make fewer, or raise the limit.",
                limit="max_calls",
            )
        account.calls += 1
        account.unsettled += 1

    def settle(self, account_id: str, tokens: int, *, ended: bool) -> None:
        if account := self.accounts.get(account_id):
            account.tokens += tokens
            account.unsettled -= ended
            if account.unsettled <= 0:
                del self.accounts[account_id]

    def expire(self, now: float) -> None:
        for account_id in [key for key, account in self.accounts.items() if account.expires < now]:
            del self.accounts[account_id]
