"""Says how replicas' hosts add their gradient sums, and what that costs."""

_PIECE_BITS = 2**24
# Assumed: the host's calls to read and write one piece, and one of an all-reduce's 2 log2 R messages.
_CALL_SECONDS, _MESSAGE_SECONDS = 100e-6, 5e-6


def exchange_pieces(words: int, word_bits: int) -> list[int]:
    """The host adds a batch's sums piece by piece, so that reading, adding and writing overlap."""
    most = _PIECE_BITS // word_bits
    return [min(most, words - first) for first in range(0, words, most)]


def piece_delay(replicas: int) -> float:
    """Returns the seconds that a piece spends in the hosts, whatever its size."""
    return _CALL_SECONDS + 2 * (replicas - 1).bit_length() * _MESSAGE_SECONDS


def ring_share(replicas: int) -> float:
    """Returns the bits that each host sends in an all-reduce, for each bit of its sums."""
    return 2 * (replicas - 1) / replicas
