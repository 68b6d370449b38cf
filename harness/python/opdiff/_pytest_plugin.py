"""Gives opdiff's checks a seed and a budget from pytest's command line, and a folder for each test's failures."""

import argparse
import os
import secrets
from collections.abc import Iterator
from typing import Any

import pytest

from ._options import SESSION


def count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def seed(text: str) -> int:
    return secrets.randbits(40) if text == "fresh" else count(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opdiff", "opdiff: these take the place of each check's own")
    group.addoption("--opdiff-seed", type=seed, metavar="N", help="the seed, or `fresh` for a new one")
    group.addoption("--opdiff-cases", type=count, metavar="N", help="how many cases each check draws")
    group.addoption("--opdiff-time", type=float, metavar="SECONDS", help="how long each check draws cases")


def pytest_configure(config: pytest.Config) -> None:
    # xdist's workers get the options as they were parsed here, so a fresh seed is the same in all.
    SESSION.seed, SESSION.cases, SESSION.time = (
        config.getoption(f"opdiff_{name}") for name in ("seed", "cases", "time")
    )
    # Capturing is suspended just now.
    SESSION.root, SESSION.errors = config.rootpath, os.dup(2)


def pytest_report_header() -> list[str]:
    return [] if SESSION.seed is None else [f"opdiff seed: {SESSION.seed}"]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[Any]:
    SESSION.test, SESSION.checks = item.nodeid, 0
    yield
    SESSION.test = None
