"""The random streams of `ppcrs-core`: ChaCha with 8 rounds, keyed by a seed and a task id."""

import itertools

import numpy as np

U32_MASK = 2**32 - 1
# The state indices of the four quarter rounds of a column round, and of a diagonal round.
COLUMNS = [(0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15)]
DIAGONALS = [(0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14)]


def iter_keystream(key):
    """Yield the ChaCha8 keystream as 64-bit integers. `key` holds four 64-bit integers."""
    for counter in itertools.count():
        key_and_counter = np.array([*key, counter, 0], "<u8").tobytes()
        initial_state = np.frombuffer(b"expand 32-byte k" + key_and_counter, "<u4").tolist()
        state = list(initial_state)
        for a, b, c, d in (COLUMNS + DIAGONALS) * 4:
            for x, y, z, rotation in [(a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)]:
                state[x] = (state[x] + state[y]) & U32_MASK
                word = state[z] ^ state[x]
                state[z] = (word << rotation | word >> (32 - rotation)) & U32_MASK
        words = [(new + old) & U32_MASK for new, old in zip(state, initial_state, strict=True)]
        yield from np.array(words, "<u4").view("<u8").tolist()


class RandomStream:
    """The stream that an estimator with this `random_state` uses for the task `task_id`."""

    def __init__(self, random_state, task_id=(0, 0, 0)):
        seed = np.random.RandomState(random_state).randint(2**63, dtype=np.uint64)
        self.keystream = iter_keystream([int(seed), *task_id])

    def draw_index(self, bound):
        """Return a uniform integer in [0, `bound`)."""
        return next(self.keystream) * bound >> 64

    def draw_fraction(self):
        """Return a uniform float in [0, 1)."""
        return (next(self.keystream) >> 11) / 2**53

    def draw_permutation(self, items):
        """Return a list of `items` in Fisher-Yates shuffled order."""
        items = list(items)
        for index in range(len(items) - 1, 0, -1):
            swap_index = self.draw_index(index + 1)
            items[index], items[swap_index] = items[swap_index], items[index]
        return items
