"""The Console service: one-time tickets for signing in to the console."""

from agent_reach.control_plane.identity.callers import Context, bearer_token, token_claims
from agent_reach.control_plane.identity.sessions import Sessions
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.v1 import console_pb2 as pb
from agent_reach.v1.console_pb2_grpc import ConsoleServicer


class ConsoleService(ConsoleServicer):
    def __init__(self, tokens: Tokens, sessions: Sessions, url: str | None) -> None:
        self._tokens, self._sessions, self._url = tokens, sessions, url

    async def IssueTicket(self, request: pb.IssueTicketRequest, context: Context) -> pb.Ticket:
        token_claims(context, self._tokens)
        if not self._url:
            return pb.Ticket()
        return pb.Ticket(url=self._url, ticket=self._sessions.ticket(bearer_token(context)))
