"""Sizes past which input is refused, each well above real use. The pixel limit is in images.py."""

MAX_TEXT_CHARACTERS = 10_000
MAX_LIST_ITEMS = 1_000
MAX_JSON_DEPTH = 64
MAX_UNPACKED_BYTES = 4 * 2**30
# A small archive that unpacks to this many times its size is a mistake or a trap.
MAX_UNPACK_RATIO = 200
MAX_PARQUET_ROWS = 20_000_000
MAX_TASKS = 500


def unpack_allowance(packed_bytes: int) -> int:
    return min(MAX_UNPACKED_BYTES, max(256 * 2**20, packed_bytes * MAX_UNPACK_RATIO))
