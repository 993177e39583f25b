"""This module decides who may call.

A token is 256 random bits, so a plain SHA-256 of it is safe to store.
"""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from tensormill.errors import InputError
from tensormill.pipeline.stages import DEFAULT_TEAM
from tensormill_gateway.refusals import Forbidden, Unauthenticated
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.tables import Now, sessions, tokens

SESSION_SECONDS = 14 * 24 * 3600
_BY_DIGEST = tokens.select().where(tokens.c.sha256 == sa.bindparam("digest"))
_BY_SESSION = sa.select(tokens.c.team, tokens.c.role).where(
    sessions.c.sha256 == sa.bindparam("digest"),
    sessions.c.expires > Now(),
    tokens.c.id == sessions.c.token,
    tokens.c.revoked.is_(None),
)
_ANY = sa.select(tokens.c.id).limit(1)


class Role(StrEnum):
    USER = "user"
    # A user who may also submit code: kernels, or a bundle as a baseline.
    AUTHOR = "author"
    WORKER = "worker"


class AuthorsTeam(str):
    """This is a team's name, where the caller has an author's token."""


def _team_of(token: Any) -> str:
    return (AuthorsTeam if token.role == Role.AUTHOR else str)(token.team or DEFAULT_TEAM)


@dataclass(frozen=True)
class Issued:
    id: str
    token: str


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    """This class checks tokens.

    They are needed if `always` is set, or once any has been made, even one since revoked.
    """

    def __init__(self, database: Database, always: bool = False) -> None:
        self._database = database
        self.known_to_be_needed = always
        # For the worker that this gateway starts itself. It is never stored.
        self.local_worker = secrets.token_urlsafe(32)

    def needed(self) -> bool:
        if not self.known_to_be_needed and self._database.rows(_ANY):
            self.known_to_be_needed = True
        return self.known_to_be_needed

    def create(self, role: Role, team: str | None, label: str) -> Issued:
        issued = Issued(secrets.token_hex(4), f"tm_{secrets.token_urlsafe(32)}")
        row = {"id": issued.id, "sha256": _digest(issued.token), "role": role.value, "team": team}
        self._database.write(tokens.insert().values(**row, label=label, created=Now()))
        return issued

    def all(self) -> Sequence[Any]:
        return self._database.rows(tokens.select().order_by(tokens.c.created))

    def revoke(self, id: str) -> None:
        revoking = tokens.update().values(revoked=sa.func.coalesce(tokens.c.revoked, Now()))
        if not id.isascii() or not self._database.write(revoking.where(tokens.c.id == id)):
            raise InputError("there is no token with that id", "see `tensormill tokens list`")

    def user(self, authorization: str) -> str:
        """Return the caller's team."""
        return _team_of(self._find(authorization, Role.USER)) if self.needed() else DEFAULT_TEAM

    def require_author(self, team: str, subject: str) -> None:
        if self.needed() and not isinstance(team, AuthorsTeam):
            raise Forbidden(
                f"{subject} needs an author's token",
                "have one made with `tensormill tokens create --role author`",
            )

    def sign_in(self, token: str) -> str:
        """Return a new session's secret. The session lasts no longer than the token."""
        id, secret = self._find(f"Bearer {token}", Role.USER).id, secrets.token_urlsafe(32)
        self._database.write(sessions.delete().where(sessions.c.expires < Now()))
        row = {"sha256": _digest(secret), "token": id, "expires": Now() + SESSION_SECONDS}
        self._database.write(sessions.insert().values(row))
        return secret

    def signed_in(self, secret: str) -> str | None:
        """Return the session's team, if it is still good."""
        found = self._database.rows(_BY_SESSION, digest=_digest(secret))
        return _team_of(found[0]) if found else None

    def sign_out(self, secret: str) -> None:
        self._database.write(sessions.delete().where(sessions.c.sha256 == _digest(secret)))

    def worker(self, authorization: str) -> str | None:
        """Return the one team that the worker serves, or None for all."""
        if secrets.compare_digest(_digest(authorization), _digest(f"Bearer {self.local_worker}")):
            return None
        return self._find(authorization, Role.WORKER).team if self.needed() else None

    def _find(self, authorization: str, role: Role) -> Any:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated(
                "this service needs a token",
                "set TENSORMILL_TOKEN, or send the header 'Authorization: Bearer TOKEN'",
            )
        found = self._database.rows(_BY_DIGEST, digest=_digest(token.strip()))
        if not found or found[0].revoked:
            raise Unauthenticated(
                "the token is unknown or has been revoked",
                "have one made with `tensormill tokens create`",
            )
        if (held := Role.USER if found[0].role == Role.AUTHOR else found[0].role) != role:
            raise Forbidden(
                f"this needs a {role}'s token, not a {held}'s",
                f"have one made with `tensormill tokens create --role {role}`",
            )
        return found[0]
