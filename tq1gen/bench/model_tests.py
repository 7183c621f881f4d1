"""The ways in which a model can be timed, and their one-line notation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tq1gen.errors import InputError

DEFAULT_PROMPT = 512
DEFAULT_GENERATION = 128

_COUNT = r"([1-9][0-9]{0,6})"
_LENGTHS = {"prompt": rf"pp{_COUNT}", "generation": rf"tg{_COUNT}"}
_CONDITIONS = {
    "depth": r"d([0-9]{1,7})",
    "microbatch": rf"ub{_COUNT}",
    "sequences": rf"seq{_COUNT}",
    "clients": rf"server{_COUNT}",
    "cache_type": r"(b?f16|f32|i?q[0-9]\w*)",
}


@dataclass(frozen=True)
class ModelTest:
    """Either a prompt or a generation, of so many tokens. A condition that is 0 or empty is llama.cpp's default."""

    prompt: int = 0
    generation: int = 0
    depth: int = 0  # the tokens that each sequence has in the cache beforehand
    microbatch: int = 0
    sequences: int = 0  # that generate in one batch
    clients: int = 0  # of llama-server
    cache_type: str = ""

    @property
    def name(self) -> str:
        counts = {"pp": self.prompt, "tg": self.generation, "d": self.depth, "ub": self.microbatch}
        counts |= {"seq": self.sequences, "server": self.clients}
        return "/".join(filter(None, [*(f"{word}{count}" for word, count in counts.items() if count), self.cache_type]))


def parse_test(text: str) -> ModelTest:
    length, *conditions = text.lower().split("/")
    fields: dict[str, str] = {}
    for word, patterns in [(length, _LENGTHS), *((condition, _CONDITIONS) for condition in conditions)]:
        found = {key: match[1] for key, pattern in patterns.items() if (match := re.fullmatch(pattern, word))}
        if not found or found.keys() & fields.keys():
            raise InputError(
                f"{text!r} is not a test. Write ppN or tgN, then any of /dN, /ubN, /seqN, /serverN and a cache type, "
                "such as pp2048/ub2048 or tg128/d16384/q8_0"
            )
        fields |= found
    cache_type = fields.pop("cache_type", "")
    test = ModelTest(**{key: int(count) for key, count in fields.items()}, cache_type=cache_type)
    if test.sequences and test.clients:
        raise InputError(f"{text!r} has both sequences and a server. Each client of a server is one sequence.")
    if (test.sequences or test.clients) and test.generation < 2:
        raise InputError(f"{text!r}: sequences and the server are timed while they generate 2 tokens or more.")
    return test


def chosen_tests(tests: Sequence[str], prompts: Sequence[int], generations: Sequence[int]) -> tuple[ModelTest, ...]:
    """Without `tests`, each kind of length has its default."""
    if not tests:
        prompts, generations = prompts or [DEFAULT_PROMPT], generations or [DEFAULT_GENERATION]
    chosen = [
        *(ModelTest(prompt=tokens) for tokens in prompts if tokens),
        *(ModelTest(generation=tokens) for tokens in generations if tokens),
        *map(parse_test, tests),
    ]
    if not chosen:
        raise InputError("--prompt 0 with --generate 0 leaves nothing to time in a model")
    return tuple(dict.fromkeys(chosen))
