"""Times llama-server as its clients see it: on loopback, streaming, with the default sampling."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tq1gen.bench.launch import Launch, Options, Samples, cache_cells
from tq1gen.bench.model_tests import ModelTest
from tq1gen.runner.not_timed import Failed

PROGRAM = "llama-server"

_HOST = "127.0.0.1"
_LISTENING = re.compile(rf"listening on http://{re.escape(_HOST)}:(\d+)\s")
_DEFAULT_SLOTS = 4
_MIN_CELLS = 4096
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 2
_QUESTION = "Client {} asks: what became of the sisters after they had left the house?"
_QUESTION_TOKENS = 64  # at most
_FILLER = " and"  # one token


@dataclass(frozen=True)
class _Answer:
    first_token_at: float
    last_token_at: float
    tokens: int


def groups(tests: Sequence[ModelTest]) -> Iterable[list[ModelTest]]:
    """A server for each, since the slots of one test would stay in the cache of the next."""
    return [[test] for test in tests]


def measure(launch: Launch, tests: Sequence[ModelTest]) -> Samples:
    [test] = tests
    cells = cache_cells(max(test.clients, _DEFAULT_SLOTS), _QUESTION_TOKENS + test.depth + test.generation)
    # With port 0 the server takes a free one, so that no request can reach another program.
    options: Options = {"--host": _HOST, "--port": 0, "--ctx-size": max(cells, _MIN_CELLS)}
    if test.clients > _DEFAULT_SLOTS:
        options["--parallel"] = test.clients
    deadline = time.monotonic() + launch.timeout
    with (
        tempfile.NamedTemporaryFile(delete_on_close=False) as log,  # or Windows lets nobody else open it
        subprocess.Popen(
            [launch.folder.program(PROGRAM), *launch.arguments(test, options)],
            env=launch.folder.environment(launch.environment),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as server,
        ThreadPoolExecutor(test.clients) as threads,
    ):
        try:
            port = _port(server, Path(log.name), deadline)
            # The first round fills the cache to its depth and captures the graphs.
            _, *rounds = [
                list(threads.map(lambda client: _ask(port, test, client, deadline), range(test.clients)))
                for _ in range(1 + launch.repetitions)
            ]
        except TimeoutError:
            raise Failed(f"not finished within {launch.timeout:g} s") from None
        except (OSError, http.client.HTTPException) as error:
            try:
                raise Failed.of_process(server.wait(_EXIT_SECONDS), _text(Path(log.name))) from None
            except subprocess.TimeoutExpired:
                raise Failed(f"a request failed: {error}") from None
        finally:
            server.kill()
    yield test, [_tokens_per_second(answers) for answers in rounds if any(answer.tokens > 1 for answer in answers)]


def _port(server: subprocess.Popen[bytes], log: Path, deadline: float) -> int:
    """The server names it once the model is loaded."""
    while not (match := _LISTENING.search(_text(log))):
        if server.poll() is not None:
            raise Failed.of_process(server.returncode, _text(log))
        time.sleep(min(_POLL_SECONDS, _seconds_until(deadline)))
    return int(match[1])


def _ask(port: int, test: ModelTest, client: int, deadline: float) -> _Answer:
    prompt = _QUESTION.format(client) + _FILLER * test.depth
    request = json.dumps({"prompt": prompt, "n_predict": test.generation, "stream": True})
    connection = http.client.HTTPConnection(_HOST, port, timeout=_seconds_until(deadline))
    try:
        connection.request("POST", "/completion", request, {"Content-Type": "application/json"})
        response = connection.getresponse()
        # Only the last event is parsed, so that the clients take little of the host from the server.
        arrivals, event = [], b""
        for line in response:
            if line.strip() and not line.startswith(b":"):  # a comment only keeps the connection alive
                arrivals.append(time.perf_counter())
                event = line.removeprefix(b"data: ")
    finally:
        connection.close()
    if response.status != http.HTTPStatus.OK or b'"timings"' not in event:
        raise http.client.HTTPException(f"status {response.status}, {event.decode(errors='replace').strip()}")
    return _Answer(arrivals[0], arrivals[-1], json.loads(event)["tokens_predicted"])


def _tokens_per_second(answers: Sequence[_Answer]) -> float:
    """Of all clients together. A first token comes with the prompt, so it starts the clock and is not counted."""
    seconds = max(answer.last_token_at for answer in answers) - min(answer.first_token_at for answer in answers)
    return sum(answer.tokens - 1 for answer in answers) / seconds


def _seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _text(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace")
