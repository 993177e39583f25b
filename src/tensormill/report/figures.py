"""This module formats numbers as people read them."""

import math
from collections.abc import Mapping
from typing import Any


def duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def percent(share: float) -> str:
    """Format a share as a percentage, which is 0% or 100% only if the share is."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def cosine(value: float) -> str:
    """Format a cosine with enough digits to show how far it is from 1, up to seven."""
    nines = -math.log10(1 - value) if 0 < value < 1 else 0
    return f"{value:.{min(max(int(nines) + 2, 4), 7)}f}"


def beside(value: float, limit: float) -> str:
    """Format a value with enough digits to tell it from the limit."""
    digits = next((n for n in range(4, 16) if f"{value:.{n}f}" != f"{limit:.{n}f}"), 4)
    return max(f"{value:.{digits}f}", cosine(value), key=len)


def language_rows(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a language model's figures, each with its name."""
    found = report["language"]
    return [
        (
            "KL divergence from float",
            f"{found['divergence']:.3g}, over {found['positions']} tokens",
        ),
        ("Same likeliest token", percent(found["agreement"])),
        (
            "Reading a prompt",
            f"{found['prompt_tokens_per_second']:,.0f} tokens a second, on one thread",
        ),
        ("Generating", f"{found['generated_tokens_per_second']:,.1f} tokens a second"),
        ("Weights in memory", size(report["constants_bytes"])),
        (
            "Cache",
            f"{size(found['cache_bytes_per_token'])} a token, for up to {found['context']:,}",
        ),
    ]
