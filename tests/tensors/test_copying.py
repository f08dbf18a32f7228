import random

from suiterun.tensors.copying import Copier


def test_every_byte_has_arrived_when_a_copy_returns():
    chance, copier = random.Random(0), Copier()
    noise, destination = memoryview(chance.randbytes(4 << 20)), bytearray(3 << 20)
    for size in [0, 1, (1 << 20) - 1, 1 << 20, *(chance.randrange(1 << 20, 3 << 20) for _ in range(40))]:
        start, behind = chance.randrange(1 << 20), destination[size : size + 64]
        copier.copy(memoryview(destination)[:size], noise[start : start + size])
        assert destination[max(size - 64, 0) : size] == noise[start + max(size - 64, 0) : start + size]
        assert bytes(destination[:size]) == bytes(noise[start : start + size])
        assert destination[size : size + 64] == behind
