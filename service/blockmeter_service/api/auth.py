"""The one check that stands before every route but /healthz."""

import secrets
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from blockmeter_service.api.context import ServiceDep

_BEARER = HTTPBearer(auto_error=False)


async def require_token(
    service: ServiceDep, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    if credentials is None or not secrets.compare_digest(credentials.credentials.encode(), service.token.encode()):
        detail = "Send the service's token as `Authorization: Bearer TOKEN`."
        raise HTTPException(
            401, f"The token is wrong. {detail}" if credentials else detail, {"WWW-Authenticate": "Bearer"}
        )
