import json
import random

import pytest

from blockmeter_service.api.assembly import listing, with_preview


def test_a_listing_holds_every_byte_once():
    generator = random.Random(1)
    for _ in range(300):
        digits = generator.randbytes(generator.randrange(1, 40)).hex()
        assert "".join(instruction.hex for instruction in listing(digits, "att")) == digits


@pytest.mark.parametrize(
    ("digits", "preview"),
    [
        ("4801d890", "add rax, rbx; nop"),
        ("90" * 4, "nop; nop; nop; nop"),
        ("90" * 5000, "nop; nop; nop; nop; …"),
        ("90" * 20_000, ""),
        ("<b>", ""),
        ("", ""),
    ],
    ids=["short", "four", "long", "too_long", "not_hex", "empty"],
)
def test_a_preview(digits, preview):
    line = json.dumps({"hex": digits}).encode()
    assert json.loads(with_preview(line, "intel")) == {"hex": digits, "preview": preview}
