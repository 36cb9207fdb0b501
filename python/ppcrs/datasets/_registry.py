"""The named data sets that are not bundled: their shapes, and where they come from."""

from typing import NamedTuple


class DatasetInfo(NamedTuple):
    """The expected shape and row order of a data set, and where to get it."""

    n_rows: int
    n_features: int
    # The CRC-32 of the rows' appearance ids, which identifies the row order.
    order_checksum: int
    source_url: str
    # None if OpenML has no usable copy.
    openml_id: int | None = None
    # The number of training rows, which come first, if the donors of the data define a split.
    n_train: int | None = None
    # True if the donors cut one shuffled file at 80%, so a stratified 80/20 split is equivalent.
    is_split_arbitrary: bool = False


def _make_uci_url(dataset_id: int) -> str:
    return f"https://archive.ics.uci.edu/dataset/{dataset_id}"


DATASETS = {
    "cancer": DatasetInfo(683, 9, 0x052DE065, _make_uci_url(15), 15),
    "connect4": DatasetInfo(67557, 42, 0xF4B19A6A, _make_uci_url(26), 40668),
    "diabetes": DatasetInfo(768, 8, 0xD25E2108, "https://www.openml.org/d/37", 37),
    "glass": DatasetInfo(214, 9, 0x5221009F, _make_uci_url(42)),
    "heart": DatasetInfo(270, 13, 0xAE95100A, _make_uci_url(145)),
    "letter": DatasetInfo(
        20000, 16, 0xC2F5A687, _make_uci_url(59), 6, n_train=16000, is_split_arbitrary=True
    ),
    "liver": DatasetInfo(345, 6, 0x5879E7BF, _make_uci_url(60)),
    "magic": DatasetInfo(19020, 10, 0x1808044C, _make_uci_url(159)),
    "optdigits": DatasetInfo(5620, 64, 0x616A271C, _make_uci_url(80), 28, n_train=3823),
    "pendigits": DatasetInfo(10992, 16, 0x816AE7CA, _make_uci_url(81), 32, n_train=7494),
    "phoneme": DatasetInfo(5404, 5, 0xF98BA781, "https://www.openml.org/d/1489", 1489),
    # OpenML's copy lacks five rows.
    "satimage": DatasetInfo(6435, 36, 0xDBE07360, _make_uci_url(146), n_train=4435),
    "semeion": DatasetInfo(1593, 256, 0xF9BCBF55, _make_uci_url(178), 1501),
    "shuttle": DatasetInfo(58000, 9, 0x7A86EFCF, _make_uci_url(148), n_train=43500),
    "skin": DatasetInfo(245057, 3, 0x9D3F50B2, _make_uci_url(229)),
    "texture": DatasetInfo(5500, 40, 0xA2B68C25, "https://www.openml.org/d/40499", 40499),
    "thyroid": DatasetInfo(7200, 21, 0x8FEB126F, _make_uci_url(102), n_train=3772),
    "vehicle": DatasetInfo(846, 18, 0x9D5F839F, _make_uci_url(149)),
    "vowel": DatasetInfo(990, 10, 0x51FC8EA4, _make_uci_url(152), 307, n_train=528),
}
