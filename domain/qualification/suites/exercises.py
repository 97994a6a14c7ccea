"""Coding exercises: reference solutions, with specifications and test argument generators."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Exercise:
    solve: Callable[..., Any]
    specification: str
    generate_arguments: Callable[[Random], Arguments]
    edge_cases: tuple[Arguments, ...]


EXERCISES: list[Exercise] = []


def _exercise(
    specification: str, generate_arguments: Callable[[Random], Arguments], *edge_cases: Arguments
) -> Callable[[Callable[..., Any]], Exercise]:
    def register(solve: Callable[..., Any]) -> Exercise:
        EXERCISES.append(Exercise(solve, specification, generate_arguments, edge_cases))
        return EXERCISES[-1]

    return register


def _generate_numbers(rng: Random) -> list[int]:
    return [rng.randint(-3, 9) for _ in range(rng.randint(1, 9))]


def _generate_text(rng: Random, alphabet: str, max_length: int = 12) -> str:
    return "".join(rng.choices(alphabet, k=rng.randint(1, max_length)))


def _generate_dotted_name(rng: Random, parts: list[str], count: int) -> str:
    return ".".join(rng.choices(parts, k=count))


def _generate_tree(rng: Random, depth: int = 2) -> dict[str, Any]:
    return {
        key: _generate_tree(rng, depth - 1) if depth and rng.random() < 0.5 else rng.randint(0, 9)
        for key in rng.sample("abc", rng.randint(1, 3))
    }


@_exercise(
    "It returns the list without repeats, keeping the first of each in its order.",
    lambda rng: (_generate_numbers(rng),),
    ([],),
)
def unique(items: list[int]) -> list[int]:
    return list(dict.fromkeys(items))


@_exercise(
    "It splits the list into lists of `size` items, of which the last may be shorter. It raises "
    "ValueError if size is under 1.",
    lambda rng: (_generate_numbers(rng), rng.randint(1, 4)),
    ([], 2),
    ([1], 0),
    ([1], -1),
)
def chunk(items: list[int], size: int) -> list[list[int]]:
    if size < 1:
        raise ValueError
    return [items[start : start + size] for start in range(0, len(items), size)]


@_exercise(
    "It formats a number of seconds as H:MM:SS, so that 3725 gives '1:02:05'.",
    lambda rng: (rng.randint(0, 200_000),),
    (0,),
    (3600,),
)
def clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


@_exercise(
    "It lowercases the title, replaces each run of characters other than a-z and 0-9 with one "
    "hyphen, and removes hyphens at both ends.",
    lambda rng: (_generate_text(rng, "aB3 _!-"),),
    ("",),
)
def slug(title: str) -> str:
    return re.sub("[^a-z0-9]+", "-", title.lower()).strip("-")


@_exercise(
    "It returns the second largest distinct number, or None if there is none.",
    lambda rng: (_generate_numbers(rng),),
    ([],),
    ([4, 4],),
    ([4, 5],),
)
def second_largest(numbers: list[int]) -> int | None:
    distinct = sorted(set(numbers))
    return distinct[-2] if len(distinct) > 1 else None


@_exercise(
    "It writes each run of a character as the character and its count: 'aab' gives 'a2b1'.",
    lambda rng: (_generate_text(rng, "aab"),),
    ("",),
    ("x" * 12,),
)
def run_lengths(text: str) -> str:
    return "".join(f"{letter}{len(list(run))}" for letter, run in itertools.groupby(text))


@_exercise(
    "It merges the [start, end] pairs that overlap or share an end, and returns the pairs sorted "
    "by start. The input may be in any order.",
    lambda rng: ([[2 * n, 2 * n + rng.randint(0, 5)] for n in _generate_numbers(rng)],),
    ([],),
    ([[1, 9], [2, 3]],),
)
def merge_intervals(intervals: list[list[int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged


@_exercise(
    "It returns whether the brackets (), [] and {} are properly nested. It ignores other "
    "characters.",
    lambda rng: (_generate_text(rng, "()[]x", 4),),
    ("",),
    ("([)]",),
    ("{a[(b)]}()",),
    (")(",),
    ("{",),
)
def is_balanced(text: str) -> bool:
    expected: list[str] = []
    for letter in text:
        if letter in "([{":
            expected.append(")]}"["([{".index(letter)])
        elif letter in ")]}" and (not expected or expected.pop() != letter):
            return False
    return not expected


@_exercise(
    "It compares versions such as '1.10.2' part by part as numbers, and returns -1, 0 or 1 as a "
    "is lower, equal or higher. A missing part counts as 0.",
    lambda rng: tuple(
        _generate_dotted_name(rng, ["0", "2", "10"], rng.randint(1, 3)) for _ in "ab"
    ),
    ("1.0", "1"),
)
def compare_versions(a: str, b: str) -> int:
    for left, right in itertools.zip_longest(a.split("."), b.split("."), fillvalue="0"):
        if int(left) != int(right):
            return 1 if int(left) > int(right) else -1
    return 0


@_exercise(
    "It turns nested dicts into one dict whose keys are joined by dots: {'a': {'b': 1}} gives "
    "{'a.b': 1}.",
    lambda rng: (_generate_tree(rng),),
    ({},),
)
def flatten(tree: dict[str, Any]) -> dict[str, int]:
    flat: dict[str, int] = {}
    pending = list(tree.items())
    while pending:
        key, value = pending.pop()
        if isinstance(value, int):
            flat[key] = value
        else:
            pending += [(f"{key}.{inner}", item) for inner, item in value.items()]
    return flat


@_exercise(
    "It returns the k most frequent words of a text split on whitespace, the most frequent first "
    "and ties in alphabetical order.",
    lambda rng: (" ".join(_generate_text(rng, "abcd")), rng.randint(1, 3)),
    ("", 2),
)
def top_words(text: str, k: int) -> list[str]:
    counts = Counter(text.split())
    return sorted(counts, key=lambda word: (-counts[word], word))[:k]


@_exercise(
    "It turns text such as '2h5m30s' into seconds. Hours, minutes and seconds are each optional, "
    "but come in that order. It raises ValueError for empty text or any other form.",
    lambda rng: ("".join(f"{rng.randint(0, 90)}{u}" for u in "hms" if rng.random() < 0.7),),
    ("",),
    ("5",),
    ("3s2m",),
    ("1d",),
)
def parse_duration(text: str) -> int:
    match = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
    if not text or not match:
        raise ValueError
    hours, minutes, seconds = (int(part) for part in match.groups("0"))
    return hours * 3600 + minutes * 60 + seconds


@_exercise(
    "It returns whether the text is four decimal numbers from 0 to 255 joined by dots, none of "
    "them with a leading zero.",
    lambda rng: (_generate_dotted_name(rng, ["0", "7", "19", "255", "255", "256", "01"], 4),),
    ("1.2.3",),
    ("1.2.3.4.5",),
    ("1.2..4",),
    ("1.2.3.-4",),
    ("0.10.200.255",),
)
def is_ipv4(text: str) -> bool:
    parts = text.split(".")
    return len(parts) == 4 and all(p.isdigit() and str(int(p)) == p and int(p) < 256 for p in parts)


@_exercise(
    "It simplifies an absolute Unix path: it resolves '.' and '..', and removes repeated and "
    "trailing slashes. The parent of '/' is '/'.",
    lambda rng: ("/" + "/".join(rng.choices(["a", "bc", "d", ".", "..", ""], k=5)),),
    ("/",),
    ("/../a",),
)
def simplify_path(path: str) -> str:
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            parts = parts[:-1]
        elif part not in ("", "."):
            parts.append(part)
    return "/" + "/".join(parts)


@_exercise(
    "It splits whole cents into a list of `people` whole shares that add up to them and differ by "
    "at most 1, the larger shares first.",
    lambda rng: (rng.randint(0, 1000), rng.randint(1, 7)),
)
def split_bill(cents: int, people: int) -> list[int]:
    share, rest = divmod(cents, people)
    return [share + (position < rest) for position in range(people)]


@_exercise(
    "It returns the sum of each run of `width` neighbouring numbers, from left to right, or [] if "
    "the list is shorter than that.",
    lambda rng: (_generate_numbers(rng), rng.randint(1, 4)),
    ([1], 3),
)
def window_sums(numbers: list[int], width: int) -> list[int]:
    return [sum(numbers[start : start + width]) for start in range(len(numbers) - width + 1)]


@_exercise(
    "It describes a set of non-negative integers as sorted ranges: [5, 1, 2, 3, 7, 8, 2] gives "
    "'1-3,5,7-8'.",
    lambda rng: ([abs(number) for number in _generate_numbers(rng)],),
    ([],),
)
def describe_ranges(numbers: list[int]) -> str:
    starts = sorted({number for number in numbers if number - 1 not in numbers})
    ends = sorted({number for number in numbers if number + 1 not in numbers})
    return ",".join(f"{a}-{b}" if a < b else f"{a}" for a, b in zip(starts, ends, strict=True))


@_exercise(
    "It fills lines of at most `width` characters with as many of the text's words as fit, one "
    "space apart, and returns the list of lines. A longer word gets a line of its own.",
    lambda rng: (_generate_text(rng, "abc ", 30), rng.randint(3, 9)),
    ("", 5),
    ("ab cd ef", 5),
)
def wrap(text: str, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


@_exercise(
    "`needs` maps every task to a list of the tasks that must come before it. It returns an order "
    "of all tasks, always taking the alphabetically first that is ready, and raises ValueError on "
    "a cycle.",
    lambda rng: (
        {
            task: rng.sample(order[:position], min(position, rng.randint(0, 2)))
            for order in [rng.sample("abcde", 5)]
            for position, task in enumerate(order)
        },
    ),
    ({},),
    ({"a": ["b"], "b": ["a"], "c": []},),
)
def build_order(needs: dict[str, list[str]]) -> list[str]:
    order: list[str] = []
    for _ in needs:
        order.append(min(t for t in needs if t not in order and set(needs[t]) <= set(order)))
    return order


@_exercise(
    "It runs the list of keys through an empty least-recently-used cache that holds `capacity` "
    "keys, and returns the number of hits.",
    lambda rng: (list(_generate_text(rng, "abcd", 20)), rng.randint(1, 3)),
    ([], 2),
    (["a", "b", "a", "c", "a"], 2),
)
def cache_hits(keys: list[str], capacity: int) -> int:
    cache: list[str] = []
    hits = 0
    for key in keys:
        hits += key in cache
        cache = [*(other for other in cache if other != key), key][-capacity:]
    return hits


@_exercise(
    "`times` are the sorted seconds at which requests arrive. One at time t is allowed if fewer "
    "than `limit` requests were allowed at times later than t - window. It returns a list with a "
    "bool for each request.",
    lambda rng: (sorted(_generate_numbers(rng)), rng.randint(1, 2), rng.randint(2, 4)),
    ([0, 3], 1, 3),
)
def rate_limit(times: list[int], limit: int, window: int) -> list[bool]:
    answers: list[bool] = []
    for time in times:
        allowed = itertools.compress(times, answers)
        answers.append(sum(earlier > time - window for earlier in allowed) < limit)
    return answers


@_exercise(
    "It returns the spreadsheet name of a column: 1 is 'A', 26 is 'Z' and 27 is 'AA'.",
    lambda rng: (rng.randint(1, 20_000),),
    (26,),
    (52,),
    (702,),
)
def column_name(number: int) -> str:
    name = ""
    while number:
        number, letter = divmod(number - 1, 26)
        name = chr(ord("A") + letter) + name
    return name


@_exercise(
    "It returns the fewest insertions, deletions and substitutions of one character that turn a "
    "into b.",
    lambda rng: (_generate_text(rng, "abc", 7), _generate_text(rng, "abc", 7)),
    ("", "abc"),
    ("abc", ""),
)
def edit_distance(a: str, b: str) -> int:
    row = list(range(len(b) + 1))
    for left in a:
        above, row = row, [row[0] + 1]
        for column, right in enumerate(b):
            row.append(min(above[column + 1] + 1, row[-1] + 1, above[column] + (left != right)))
    return row[-1]


@_exercise(
    "It returns the number of days in a month, from 1 to 12, of the Gregorian calendar. It raises "
    "ValueError for any other month.",
    lambda rng: (rng.randint(1900, 2100), rng.randint(1, 12)),
    *((year, 2) for year in (1900, 2000, 2023, 2024)),
    *((2024, month) for month in range(14)),
)
def days_in_month(year: int, month: int) -> int:
    if not 1 <= month <= 12:
        raise ValueError
    if month == 2:
        return 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return 30 if month in (4, 6, 9, 11) else 31
