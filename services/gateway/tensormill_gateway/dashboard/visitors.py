"""This module finds who is at the browser, and whether a form came from one of our own pages.

A browser's cookie is a random secret. Signing in replaces it with one that the database knows.
A page holds a digest of the secret, which every POST must send back.
"""

import hashlib
import hmac
import re
import secrets
from asyncio import to_thread
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from starlette.datastructures import FormData

from tensormill.pipeline.stages import DEFAULT_TEAM
from tensormill_gateway.refusals import Forbidden, TooLarge, Unauthenticated
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.callers import TheService
from tensormill_gateway.stores.tokens import SESSION_SECONDS
from tensormill_gateway.validation import MAX_MESSAGE_BYTES


class SignedOut(Unauthenticated):
    def __init__(self) -> None:
        super().__init__("you are not signed in", "sign in from another tab, and try again here")


def own_address(request: Request) -> str:
    """Return the service's address as the browser has it, also behind a proxy that adds TLS."""
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    return f"{'https' if secure else 'http'}://{request.url.netloc}"


class Visitor:
    def __init__(self, request: Request) -> None:
        # Cookies ignore ports, so two services on one machine need two names.
        mark = request.app.state.service.jobs.database.settings["cache_secret"]
        self._cookie = "tensormill_" + hashlib.sha256(f"cookie {mark}".encode()).hexdigest()[:8]
        self._given = request.cookies.get(self._cookie, "")
        is_ours = re.fullmatch(r"[\w-]{43}", self._given, re.ASCII)
        self.secret = self._given if is_ours else secrets.token_urlsafe(32)
        # Another site's form comes without the cookie, and must not get it replaced.
        self._may_set = request.method == "GET"
        self._secure = own_address(request).startswith("https:")
        # Set once the visitor is known to have signed in.
        self.team = ""

    @property
    def csrf(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", hashlib.sha256).hexdigest()

    def start_session(self, secret: str) -> None:
        self.secret, self._may_set = secret, True

    def remember(self, response: Response) -> None:
        if self._may_set and self.secret != self._given:
            response.set_cookie(
                self._cookie,
                self.secret,
                max_age=SESSION_SECONDS,
                secure=self._secure,
                httponly=True,
                samesite="lax",  # so that a link in a CI log opens without another sign-in
            )


def visitor_of(request: Request) -> Visitor:
    if not hasattr(request.state, "visitor"):
        request.state.visitor = Visitor(request)
    found: Visitor = request.state.visitor
    return found


async def _team(request: Request, service: TheService) -> str:
    tokens, visitor = service.tokens, visitor_of(request)
    if not await to_thread(tokens.needed):
        return DEFAULT_TEAM
    if (header := request.headers.get("authorization", "")).lower().startswith("bearer "):
        return await to_thread(tokens.user, header)
    if not (team := await to_thread(tokens.signed_in, visitor.secret)):
        raise SignedOut
    visitor.team = team
    return team


def require_our_page(request: Request, csrf: str) -> None:
    """Refuse a form that is not from our own page.

    A neighbouring site can plant a cookie, so the browser's own word is checked too.
    """
    headers, expected = request.headers, visitor_of(request).csrf
    if site := headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:  # as over plain HTTP, beyond this machine
        is_ours = (
            headers.get("origin", own_address(request)).lower() == own_address(request).lower()
        )
    if not is_ours or not hmac.compare_digest(csrf.encode(), expected.encode()):
        raise Forbidden(
            "the form is out of date, or did not come from this dashboard",
            "load the page again, with cookies allowed",
        )


async def _posted(request: Request) -> FormData:
    refusal = TooLarge("the form is over 1 MiB", "use the command line for this")
    chunks = [chunk async for chunk in bodies.stream(request, MAX_MESSAGE_BYTES, refusal)]
    text = b"".join(chunks).decode(errors="replace")
    form = FormData([*parse_qsl(text, keep_blank_values=True)])
    require_our_page(request, str(form.get("csrf", "")))
    return form


Team = Annotated[str, Depends(_team)]
Posted = Annotated[FormData, Depends(_posted)]
