"""The one check that stands before every route but /healthz and the sign-in page, and signing in and out."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from blockmeter_service.api.context import Service, ServiceDep
from blockmeter_service.api.sessions import LIFETIME_SECONDS
from blockmeter_service.store.catalog import noticing_full_disk

WRITE_KEY_HEADER = "Blockmeter-Write-Key"

router = APIRouter(prefix="/v1/session", tags=["session"])

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def require_access(request: Request, service: ServiceDep, bearer: Bearer) -> None:
    cookie = request.cookies.get(_cookie_name(service))
    if bearer is None and cookie and service.sessions.is_open(cookie):
        _require_own_page(request, service.sessions.write_key(cookie))
    else:
        _require_token(service, bearer)


@router.post("")
def sign_in(request: Request, response: Response, service: ServiceDep, bearer: Bearer) -> dict[str, str]:
    """Trades the token for the dashboard's cookie, and the `write_key` that must go with it to change anything."""
    _require_token(service, bearer)
    with noticing_full_disk():
        cookie = service.sessions.open()
    secure = request.url.scheme == "https"
    response.set_cookie(
        _cookie_name(service), cookie, LIFETIME_SECONDS, secure=secure, httponly=True, samesite="strict"
    )
    return {"write_key": service.sessions.write_key(cookie)}


@router.delete("", status_code=204)
def sign_out(request: Request, response: Response, service: ServiceDep) -> None:
    """Ends the session, so that no copy of its cookie works either."""
    service.sessions.close(request.cookies.get(_cookie_name(service), ""))
    response.delete_cookie(_cookie_name(service), httponly=True, samesite="strict")


def _cookie_name(service: Service) -> str:
    return f"blockmeter_{service.store.id}"  # services on one host share the browser's cookies


def _require_token(service: Service, bearer: Bearer) -> None:
    if bearer is None or not secrets.compare_digest(bearer.credentials.encode(), service.token.encode()):
        detail = "Send the service's token as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, f"The token is wrong. {detail}" if bearer else detail, {"WWW-Authenticate": "Bearer"})


def _require_own_page(request: Request, write_key: str) -> None:
    """SameSite does not tell the ports of a host apart. The storage in which the page keeps its write key does."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "The dashboard's cookie does not work from another origin.")
    sent = request.headers.get(WRITE_KEY_HEADER, "")
    if request.method != "GET" and not secrets.compare_digest(sent.encode(), write_key.encode()):
        raise HTTPException(403, f"To change anything, the cookie needs its session's `{WRITE_KEY_HEADER}` header.")
