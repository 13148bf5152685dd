"""Keeps credentials out of pickles, which end up in checkpoints, caches and logs.

A plain pickle has a ticket in their place, which only this process and its forks can redeem. The pickles by
which `multiprocessing`, PyTorch's loaders and Ray talk to their workers have the credentials themselves.
"""

import re
import sys
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from types import FrameType
from typing import Any

_SECRET_NAME = re.compile("key|secret|token|password|credential|connection_string", re.IGNORECASE)
_PUBLIC_NAME = re.compile("kms_key_id|bucket_key_enabled|credential_type", re.IGNORECASE)
_URL_WITH_USER = re.compile("://[^/]*@")
_RAY_TRANSPORTS = ("serialization", "remote_function", "function_manager")

_redeemable: dict[str, dict[str, Any]] = {}


class Settings(dict[str, Any]):
    """Options of a store, or headers for a server, some of which may be secret."""

    def __init__(self, values: Mapping[str, Any], all_secret: bool = False) -> None:
        super().__init__(values)
        self._secrets = {
            name: value
            for name, value in self.items()
            if all_secret or _is_secret(str(name)) or _URL_WITH_USER.search(str(value))
        }
        self._all_secret, self._ticket = all_secret, uuid.uuid4().hex
        if self._secrets:
            from multiprocessing.reduction import ForkingPickler

            ForkingPickler.register(Settings, Settings._whole)

    def _whole(self) -> tuple[Any, ...]:
        return Settings, (dict(self), self._all_secret)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._secrets or _is_sent_by_ray(sys._getframe().f_back):
            return self._whole()
        _redeemable[self._ticket] = self._secrets
        public = {name: value for name, value in self.items() if name not in self._secrets}
        return _redeemed, (public, self._all_secret, self._ticket)


class Entrusted(Settings):
    """Settings that pickle whole, for tasks that pilum itself sends to workers."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self._whole()


def call_for_credentials(callback: Callable[[], Mapping[str, Any]]) -> dict[str, str]:
    """What a user's callback gives, as storage options."""
    given = callback()
    if not isinstance(given, Mapping):
        raise TypeError(f"it must return a dict of storage options, not {type(given).__name__}")
    options = {name: value for name, value in given.items() if value is not None}
    if (expiry := options.pop("expires_at", None)) is not None:
        seconds = expiry.timestamp() if isinstance(expiry, datetime) else expiry
        options["expires_at_millis"] = int(seconds * 1000)
    return {name: str(value) if isinstance(value, int) else value for name, value in options.items()}


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _PUBLIC_NAME.search(name)


def _redeemed(public: dict[str, str], all_secret: bool, ticket: str) -> Settings:
    return Settings(public | _redeemable.get(ticket, {}), all_secret)


def _is_sent_by_ray(frame: FrameType | None) -> bool:
    """Ray saves checkpoints with the same pickler that it sends tasks with, so only its callers tell."""
    while frame is not None and (module := frame.f_globals.get("__name__", "")).startswith("ray."):
        if module.endswith(_RAY_TRANSPORTS):
            return True
        frame = frame.f_back
    return False
