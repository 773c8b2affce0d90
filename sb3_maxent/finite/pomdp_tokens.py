"""The tokenizer for .POMDP files."""

import math
import re
from collections import deque
from collections.abc import Container, Iterator

# Possessive quantifiers keep matching linear in the length of the word.
_NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|[A-Za-z][A-Za-z0-9_-]*+|[-+*:]")
_WORD = re.compile(r":|[^\s:]+")


class Tokenizer:
    """
    Splits ``text`` into words at whitespace and colons, and each word into the grammar's tokens when it is read.
    The second step is deferred so that a declared name outside the grammar, such as ``1st``, remains one token.

    :ivar line_number: of the last token read. At the end of the file, tokens are empty strings.
    """

    def __init__(self, text: str, file_name: str):
        self._file_name, self._words, self.line_number = file_name, self._scan_words(text), 1
        self._lookahead = deque(next(self._words) for _ in range(2))

    @staticmethod
    def _scan_words(text: str) -> Iterator[tuple[str, int]]:
        for line_number, line in enumerate(text.split("\n"), 1):
            for word in _WORD.findall(line.partition("#")[0]):
                yield word, line_number
        while True:
            yield "", 0

    def _split_next_word(self) -> None:
        """A word with characters outside the grammar is not split, so that an error message quotes all of it."""
        word, line_number = self._lookahead[0]
        if len(word) > 1 and len(tokens := _TOKEN.findall(word)) > 1 and "".join(tokens) == word:
            self._lookahead.popleft()
            self._lookahead.extendleft((token, line_number) for token in reversed(tokens))

    def read_word(self) -> str:
        word, line_number = self._lookahead.popleft()
        if len(self._lookahead) < 2:
            self._lookahead.append(next(self._words))
        self.line_number = line_number or self.line_number
        return word

    def read_token(self, names: Container[str] = ()) -> str:
        """Read one of ``names``, or a token of the grammar. A sign is joined to the token after it."""
        if self._lookahead[0][0] in names:
            return self.read_word()
        self._split_next_word()
        if (token := self.read_word()) in ("+", "-"):
            self._split_next_word()
            token += self.read_word()
        return token

    def accept_word(self, *words: str) -> str:
        """Read the next word if it is one of ``words``; otherwise return an empty string."""
        return self.read_word() if self._lookahead[0][0] in words else ""

    def has_list_item(self) -> bool:
        """Whether a list continues. A name may equal a keyword, so this needs two tokens of lookahead."""
        if self._lookahead[1][0] in (":", "include", "exclude"):
            self._split_next_word()
        word, next_word = self._lookahead[0][0], self._lookahead[1][0]
        return not (not word or next_word == ":" or (word == "start" and next_word in ("include", "exclude")))

    def parse_number(self, token: str, expected: str, bounds: tuple[float, float] = (-math.inf, math.inf)) -> float:
        if _NUMBER.fullmatch(token) and math.isfinite(value := float(token)) and bounds[0] <= value <= bounds[1]:
            return value
        raise self.make_token_error(token, expected)

    def make_token_error(self, token: str, expected: str) -> ValueError:
        found = repr(token[:40]) if token else "the end of the file"
        encoding_hint = " Save the file as UTF-8." if {"\0", "\ufffd"} & set(token) else ""
        return self.make_error(f"expected {expected}, but found {found}.{encoding_hint}")

    def make_error(self, message: str, line_number: int | None = None) -> ValueError:
        return ValueError(f"{self._file_name}, line {line_number or self.line_number}: {message}")
