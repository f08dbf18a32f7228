import os
import random

import pytest

from suiterun.backends.serve import LOG_MARK
from suiterun.workers.log import Log


@pytest.mark.parametrize("seed", range(5))
def test_each_request_gets_what_was_printed_after_its_mark_however_many_are_silent(seed):
    chance, (reading, writing) = random.Random(seed), os.pipe()
    os.set_blocking(reading, False)
    log, printed = Log(reading), {number: chance.choice([b"", b"", b"", b"%d\n" % number]) for number in range(1, 300)}
    for number, words in printed.items():
        for part in (LOG_MARK % number, words):
            os.write(writing, part)
            if chance.random() < 0.1:
                log.drain()
    log.drain()
    assert {number: log.take(number) for number in printed} == printed
    os.close(reading)
    os.close(writing)
