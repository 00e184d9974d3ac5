"""Charges calls to their chain's account, at whichever sidecar keeps it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import msgspec

from agent_reach._servers.model.policy import Policy
from agent_reach.errors import ReachError, Unavailable
from agent_reach.sidecar.base.background import in_background
from agent_reach.sidecar.context.ledger import Account, Ledger
from agent_reach.sidecar.link.client import LinkLost
from agent_reach.sidecar.link.messages import AccountQuery, AccountRef, Call, Charge, Message, Reply, Settle
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.routing.table import RouteTable


class Accounts:
    def __init__(self, ledger: Ledger, peers: Peers, table: RouteTable, sidecar_id: str) -> None:
        self._ledger, self._peers, self._table, self._sidecar_id = ledger, peers, table, sidecar_id

    def open(
        self,
        call: Call,
        policy: Policy,
        asked_budget: int | None,
        expires: float,
        tokens: int,
        calls: int = 1,
    ) -> Account:
        """Gives `call` an account here: the chain's, or one more for a branch with a budget of its own."""
        limits = policy.chain
        budget = limits.token_budget if asked_budget is None else min(asked_budget, limits.token_budget)
        account = Account(budget, limits.max_calls, expires, tokens, calls)
        self._ledger.open(call.message_id, account)
        here = AccountRef(self._sidecar_id, self._table.own_address, call.message_id)
        call.accounts = (here, *call.accounts)
        return account

    @contextlib.contextmanager
    def reopened(self, call: Call, policy: Policy, expires: float) -> Iterator[None]:
        """Reopens the accounts that an earlier process kept for `call`, so its agent can call others."""
        own, limits = tuple(a for a in call.accounts if a.sidecar_id == self._sidecar_id), policy.chain
        for account in own:
            self._ledger.open(account.account_id, Account(limits.token_budget, limits.max_calls, expires))
        try:
            yield
        finally:
            self.settle(own, 0, ended=True)

    async def charge(self, accounts: tuple[AccountRef, ...], timeout: float) -> None:
        """Charges all of them or none. An account that cannot be reached allows nothing."""
        for index, account in enumerate(accounts):
            try:
                await self._ask(account, Charge(account.account_id), timeout)
            except BaseException:
                self.settle(accounts[:index], 0, ended=True)
                raise

    def settle(self, accounts: tuple[AccountRef, ...], tokens: int, *, ended: bool) -> None:
        """`ended` is False for work that may still be running, whose account must stay open for it."""
        for account in accounts:
            if account.sidecar_id == self._sidecar_id:
                self._ledger.settle(account.account_id, tokens, ended=ended)
            elif link := self._peers.ready(account.sidecar_id):
                link.send(0, Settle(account.account_id, tokens, ended), 0)
            else:  # the link idled out during a long call, or broke
                in_background(self._settle_later(account, Settle(account.account_id, tokens, ended)))

    async def balances(self, accounts: tuple[AccountRef, ...], timeout: float) -> list[Account]:
        replies = [
            await self._ask(account, AccountQuery(account.account_id), timeout) for account in accounts
        ]
        return [msgspec.json.decode(reply.body, type=Account) for reply in replies]

    async def _settle_later(self, account: AccountRef, settle: Settle) -> None:
        with contextlib.suppress(ReachError):
            connect = self._table.policy.timeout.connect
            (await self._peers.connect(account.sidecar_id, account.address, connect)).send(0, settle, 0)

    async def _ask(self, account: AccountRef, question: Message, timeout: float) -> Reply:
        try:
            reply = await self._peers.request(account.sidecar_id, account.address, question, timeout)
        except (LinkLost, TimeoutError, ReachError):
            raise Unavailable(
                f"The sidecar at {account.address}, which keeps this chain's budget, cannot be reached. "
                "Check that it is up."
            ) from None
        if reply.code:
            raise reply.error()
        return reply


def answer_for_account(ledger: Ledger, message: Charge | Settle | AccountQuery) -> Reply | None:
    """Answers `Accounts` at the sidecar that keeps the account."""
    if isinstance(message, Settle):
        ledger.settle(message.account_id, max(message.tokens, 0), ended=message.ended)
        return None
    try:
        if isinstance(message, Charge):
            ledger.charge(message.account_id)
            return Reply()
        return Reply(body=msgspec.json.encode(ledger.get(message.account_id)))
    except ReachError as error:
        return Reply.of(error)
