"""Patient HTTP requests to the GDC and cBioPortal."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import requests
from pydantic import TypeAdapter, ValidationError
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from lungtmb.errors import InputError

Answer = TypeVar("Answer")

TIMEOUT_S = (30, 120)  # to connect, and between bytes
BACKOFF_S = 1.0  # doubles with each retry, unless the service sends Retry-After
REQUEST_RETRIES = 6
BODY_ATTEMPTS = 4
BUSY_STATUSES = {429, *range(500, 600)}


class UnavailableError(InputError):
    """The service cannot be reached, or stays busy."""


class BrokenBodyError(InputError):
    """An answer began well, and was then cut off or garbled."""


@dataclass(frozen=True)
class Service:
    url: str

    @contextmanager
    def get(
        self,
        path: str,
        query: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[requests.Response]:
        """A successful answer, whose body is still to be read."""
        url = self.url_of(path)
        retry = Retry(
            REQUEST_RETRIES,
            backoff_factor=BACKOFF_S,
            status_forcelist=BUSY_STATUSES,
            raise_on_status=False,
        )
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            try:
                answer = session.get(
                    url, params=query, headers=headers, stream=True, timeout=TIMEOUT_S
                )
            except requests.RequestException as error:
                raise UnavailableError(f"{url} cannot be reached: {error}") from error
            with answer:
                if not answer.ok:
                    fault = UnavailableError if answer.status_code in BUSY_STATUSES else InputError
                    raise fault(f"{url} answered {answer.status_code} {answer.reason}")
                try:
                    yield answer
                except requests.RequestException as error:
                    raise BrokenBodyError(f"{url} broke off its answer") from error

    def get_json(
        self, path: str, model: type[Answer], query: Mapping[str, str | int] | None = None
    ) -> Answer:
        # urllib3 retries only until the headers have arrived.
        for attempt in range(BODY_ATTEMPTS):
            back_off(attempt)
            try:
                with self.get(path, query) as answer:
                    return TypeAdapter(model).validate_json(answer.content)
            except BrokenBodyError as error:
                problem = str(error)
            except ValidationError as error:
                fault = error.errors()[0]
                place = ".".join(map(str, fault["loc"])) or "body"
                problem = f"{self.url_of(path)} gave an unexpected answer: {place}: {fault['msg']}"
        raise BrokenBodyError(problem)

    def url_of(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/{path}"


def back_off(failures: int) -> None:
    time.sleep(BACKOFF_S * (2**failures - 1))
