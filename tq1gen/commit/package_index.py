"""Downloads a source distribution from wherever pip would, and runs none of its code.

`pip download` itself cannot do that: it unpacks the whole archive, and installs and runs a build backend to read its
metadata. So pip is only asked for its settings.
"""

import ast
import logging
import os
import ssl
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import cast

import httpx2
from unearth import HashMismatchError, PackageFinder, UnpackError
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import Fetcher, PyPIClient
from unearth.preparer import download_link

from tq1gen.errors import InputError

_SECTIONS = ("global", "download", ":env:")  # of pip's settings. A later one overrides an earlier one.
_TRUE = ("1", "on", "t", "true", "y", "yes")
_DEFAULT_TIMEOUT = "15"  # pip's, in seconds


def download_sdist(package: str, version: str, sha256: str, folder: Path) -> Path:
    """The archive, checked against its hash. One that is on this machine already is not copied."""
    settings = _pip_settings(folder)
    indexes, links = _locations(settings)
    with _captured_warnings() as warnings:
        try:
            with _client(settings, indexes) as session:
                client = cast(Fetcher, session)  # unearth's own client, though its types are wider than the protocol's
                # Each place is asked by itself, so that one that cannot be reached does not hide the others.
                finders = [PackageFinder(client, index_urls=[url], no_binary=[package]) for url in indexes]
                finders[:0] = [PackageFinder(client, find_links=[link], no_binary=[package]) for link in links]
                for finder in finders:
                    try:
                        for match in finder.find_matches(f"{package}=={version}"):
                            return download_link(client, match.link, folder, {"sha256": [sha256]})
                    except HashMismatchError:
                        warnings.append(f"{match.link.redacted} does not have the hash {sha256}")
                    except (httpx2.HTTPError, UnpackError, ValueError) as error:
                        warnings.append(f"{type(error).__name__}: {error}")
        except (OSError, ValueError, httpx2.InvalidURL) as error:  # a certificate, a proxy or the disk
            warnings.append(f"{type(error).__name__}: {error}")
    raise InputError(
        "".join(f"{warning}\n" for warning in warnings)
        + f"Could not fetch {package} {version}, which holds the pinned llama.cpp. "
        "Check your network and pip's index and proxy settings, or name a llama.cpp checkout of your own."
    )


def _pip_settings(folder: Path) -> dict[str, str]:
    # In the scratch folder, since `python -m` would import from the current one.
    command = [sys.executable, "-m", "pip", "config", "list"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise InputError(f"pip cannot read its settings: {(result.stderr or result.stdout).strip()}")
    listed = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    return {
        key.removeprefix(f"{section}."): value
        for section in _SECTIONS
        for key, quoted in listed.items()
        if key.startswith(f"{section}.") and (value := ast.literal_eval(quoted))
    }


def _locations(settings: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The indexes, and the pages and folders of links."""
    links = settings.get("find-links", "").split()
    if settings.get("no-index", "").lower() in _TRUE:
        return [], links
    default = PackageFinder().sources[0]["url"]
    return [settings.get("index-url", default), *settings.get("extra-index-url", "").split()], links


def _client(settings: Mapping[str, str], indexes: list[str]) -> PyPIClient:
    context: ssl.SSLContext = httpx2.create_ssl_context()
    if bundle := settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        path = Path(bundle).expanduser()
        context.load_verify_locations(capath=path) if path.is_dir() else context.load_verify_locations(path)
    if "client-cert" in settings:
        context.load_cert_chain(Path(settings["client-cert"]).expanduser())
    proxy = settings.get("proxy")
    return PyPIClient(
        trusted_hosts=settings.get("trusted-host", "").split(),
        verify=context,
        proxy=proxy if proxy is None or "://" in proxy else f"http://{proxy}",
        timeout=float(settings.get("timeout") or settings.get("default-timeout", _DEFAULT_TIMEOUT)),
        auth=MultiDomainBasicAuth(prompting=False, index_urls=indexes),
        follow_redirects=True,
    )


@contextmanager
def _captured_warnings() -> Iterator[list[str]]:
    """unearth logs why it passed over an index. That matters only if no other has the file."""
    logger, handler, warnings = logging.getLogger("unearth"), BufferingHandler(capacity=1000), list[str]()
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield warnings
    finally:
        logger.removeHandler(handler)
        warnings[:0] = [record.getMessage() for record in handler.buffer]
