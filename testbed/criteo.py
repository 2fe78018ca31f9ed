"""The statistics of Criteo's Kaggle click log that the simulator reproduces.

Shares and moments are from the log's first 10,000 rows; cardinalities are those published for the
whole log. List lengths are the ones that MLPerf's DLRM-DCNv2 benchmark gives the same features.
"""

from typing import NamedTuple

CLICK_RATE = 0.218


class CountShape(NamedTuple):
    null_share: float
    negative_share: float
    log1p_mean: float
    log1p_sd: float


class IdShape(NamedTuple):
    null_share: float
    cardinality: int
    top1_share: float
    top10_share: float
    list_length: int


COUNTS = {
    "I1": CountShape(0.4481, 0.0, 0.8, 0.98),
    "I2": CountShape(0.0, 0.098, 2.12, 2.13),
    "I3": CountShape(0.2037, 0.0, 2.25, 1.28),
    "I4": CountShape(0.1978, 0.0, 1.73, 0.96),
    "I5": CountShape(0.0494, 0.0, 7.24, 2.9),
    "I6": CountShape(0.2511, 0.0, 3.58, 1.81),
    "I7": CountShape(0.0492, 0.0, 1.54, 1.36),
    "I8": CountShape(0.001, 0.0, 2.06, 1.18),
    "I9": CountShape(0.0492, 0.0, 3.61, 1.69),
    "I10": CountShape(0.4481, 0.0, 0.38, 0.39),
    "I11": CountShape(0.0492, 0.0, 0.85, 0.74),
    "I12": CountShape(0.7735, 0.0, 0.3, 0.61),
    "I13": CountShape(0.1978, 0.0, 1.88, 1.06),
}

IDS = {
    "C1": IdShape(0.0, 1_460, 0.5, 0.911, 3),
    "C2": IdShape(0.0, 583, 0.123, 0.432, 2),
    "C3": IdShape(0.0357, 10_131_227, 0.049, 0.192, 1),
    "C4": IdShape(0.0357, 2_202_608, 0.076, 0.254, 2),
    "C5": IdShape(0.0, 305, 0.666, 0.98, 6),
    "C6": IdShape(0.1332, 24, 0.53, 1.0, 1),
    "C7": IdShape(0.0, 12_517, 0.011, 0.073, 1),
    "C8": IdShape(0.0, 633, 0.589, 0.957, 1),
    "C9": IdShape(0.0, 3, 0.887, 1.0, 1),
    "C10": IdShape(0.0, 93_145, 0.276, 0.338, 7),
    "C11": IdShape(0.0, 5_683, 0.02, 0.11, 3),
    "C12": IdShape(0.0357, 8_351_593, 0.049, 0.195, 8),
    "C13": IdShape(0.0, 3_194, 0.022, 0.131, 1),
    "C14": IdShape(0.0, 27, 0.363, 0.989, 6),
    "C15": IdShape(0.0, 14_992, 0.019, 0.11, 9),
    "C16": IdShape(0.0357, 5_461_306, 0.049, 0.196, 5),
    "C17": IdShape(0.0, 10, 0.43, 1.0, 1),
    "C18": IdShape(0.0, 5_652, 0.051, 0.219, 1),
    "C19": IdShape(0.4496, 2_173, 0.601, 0.722, 1),
    "C20": IdShape(0.4496, 4, 0.362, 1.0, 12),
    "C21": IdShape(0.0357, 7_046_547, 0.049, 0.196, 100),
    "C22": IdShape(0.8182, 18, 0.526, 1.0, 27),
    "C23": IdShape(0.0, 15, 0.452, 0.993, 10),
    "C24": IdShape(0.0357, 286_181, 0.078, 0.391, 3),
    "C25": IdShape(0.4496, 105, 0.328, 0.907, 1),
    "C26": IdShape(0.4496, 142_572, 0.082, 0.273, 1),
}
