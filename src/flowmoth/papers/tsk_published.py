"""What the TSK+ paper prints (doi 10.1007/s00500-017-2925-8), and its settings as presets."""

from typing import Any

from flowmoth.fuzzy.inputs import NumberInput
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import About, Linear, Rule

RECONSTRUCTED: dict[str, Any] = {
    "t_norm": "min",
    "sharpness": 20,
    "scaling": "max",
    "tuner": "genetic",
}
"""Parameters of `TSKRegressor` that give our reconstruction of the paper's method."""
RECONSTRUCTED_CLASSIFIER = RECONSTRUCTED | {
    "generation": "cluster",
    "output": "number",
    "balance": 0.0,
}

# A triangle on x, a triangle on y, then the plane. The paper heads the last three columns as
# constant and two slopes, but only x slope, y slope, constant fits its surface.
_RULES = (
    (10.08, 12.72, 15.36, 26.22, 27.00, 27.78, -0.14, 0.06, -0.38),
    (13.22, 14.87, 16.52, 27.87, 28.84, 29.82, 0.00, 0.28, -8.24),
    (11.82, 13.02, 14.22, 22.97, 24.46, 25.96, -0.15, -0.02, 1.72),
    (10.90, 13.68, 16.45, 18.85, 20.50, 22.16, -0.04, -0.20, 4.47),
    (10.06, 11.18, 12.30, 14.89, 16.91, 18.93, 0.25, -0.06, -1.49),
    (13.16, 14.57, 15.99, 15.63, 17.69, 19.76, 0.00, -0.21, 4.30),
    (19.24, 20.48, 21.71, 26.83, 28.25, 29.68, 0.14, -0.06, -1.21),
    (19.59, 20.52, 21.45, 22.15, 22.89, 23.64, 0.24, 0.08, -6.50),
    (19.20, 20.39, 21.58, 23.90, 24.66, 25.42, 0.30, 0.00, -6.00),
    (10.16, 11.26, 12.37, 10.85, 12.44, 14.02, 0.12, 0.09, -2.22),
    (13.36, 15.15, 16.95, 10.05, 10.78, 11.51, -0.01, 0.30, -2.85),
    (12.25, 14.14, 16.03, 11.75, 13.42, 15.09, 0.05, 0.10, -2.21),
    (20.51, 21.24, 21.97, 15.28, 17.48, 19.69, -0.17, 0.12, 1.32),
    (19.27, 20.31, 21.35, 19.30, 20.33, 21.35, 0.13, 0.00, -2.49),
    (16.64, 18.59, 20.54, 15.11, 16.71, 18.32, -0.27, 0.00, 5.31),
    (20.95, 21.42, 21.89, 11.14, 12.25, 13.35, -0.17, -0.13, 4.92),
    (19.23, 20.61, 21.98, 12.46, 13.57, 14.69, -0.28, -0.01, 5.71),
    (19.10, 20.14, 21.19, 10.00, 10.81, 11.62, -0.06, -0.03, 1.52),
    (24.39, 25.46, 26.53, 28.19, 28.94, 29.68, 0.00, -0.27, 8.02),
    (24.02, 25.03, 26.04, 21.77, 24.08, 26.39, -0.01, 0.05, -0.13),
    (27.38, 28.63, 29.89, 21.95, 24.91, 27.88, -0.27, 0.00, 8.17),
    (24.32, 26.04, 27.75, 17.93, 19.32, 20.71, 0.03, 0.28, -6.23),
    (24.31, 25.73, 27.15, 15.75, 16.37, 16.98, 0.09, 0.15, -5.72),
    (28.40, 29.19, 29.99, 15.89, 18.20, 20.52, 0.23, 0.03, -7.43),
    (26.03, 27.77, 29.52, 10.50, 11.39, 12.29, 0.07, -0.18, -0.01),
    (24.15, 25.29, 26.42, 10.16, 11.62, 13.08, 0.03, -0.26, 1.80),
    (28.40, 29.16, 29.92, 12.79, 13.89, 14.99, 0.29, -0.02, -8.38),
    (25.07, 26.62, 28.17, 12.92, 13.92, 14.92, 0.18, -0.06, -4.66),
)

EXAMPLE_POINT = (27.37, 13.56)
# For each row of the worked example, the rule that it belongs to and its two similarities. The
# paper's rows are in another order than its rules, and rows 19 to 21 match no printed rule.
EXAMPLE = {
    1: (3, 0.0053, 0.059),
    2: (2, 0.020, 0.003),
    3: (1, 0.004, 0.010),
    4: (5, 0.001, 0.836),
    5: (4, 0.007, 0.455),
    6: (6, 0.016, 0.780),
    7: (8, 0.467, 0.157),
    8: (7, 0.461, 0.004),
    9: (9, 0.449, 0.052),
    10: (12, 0.012, 0.954),
    11: (11, 0.024, 0.870),
    12: (10, 0.002, 0.939),
    13: (15, 0.211, 0.848),
    14: (13, 0.567, 0.812),
    15: (14, 0.440, 0.480),
    16: (16, 0.591, 0.941),
    17: (17, 0.480, 0.969),
    18: (18, 0.414, 0.871),
    22: (23, 0.927, 0.868),
    23: (24, 0.918, 0.736),
    24: (22, 0.932, 0.616),
    25: (25, 0.948, 0.902),
    26: (28, 0.947, 0.966),
    27: (26, 0.906, 0.913),
    28: (27, 0.920, 0.964),
}

# Its last two columns summed over all 28 rows: firing times consequent, and firing. Row 1's firing
# is printed as 0.053, though the lesser of its similarities is 0.0053.
EXAMPLE_SUMS = (-8.184, 9.023)

# The k-means cost from k = 1, and the k that the paper chose.
ELBOWS = {
    "all": ((2961.91, 2248.98, 1763.74, 1478.32, 1286.41, 1180.48, 1079.48, 997.626, 946.238), 6),
    "T1": ((159.9, 109.42, 81.44, 66.85, 56.45, 48.04, 42.01, 36.22, 32.4, 28.77), 5),
    "T2": ((271.6, 187.65, 149.88, 126.35, 109.73, 94.14, 83.67, 77.63, 74.63, 67.11), 5),
    "T3": ((128.3, 68.61, 56.66, 46.16, 39.87, 33.04, 28.33, 26.26, 24.03, 22.69), 3),
    "T4": ((222.28, 140.16, 114.23, 99.48, 85.06, 77.22, 69.90, 61.87, 56.17, 52.39), 4),
    "T5": ((133.98, 96.06, 66.42, 52.46, 42.79, 37.69, 33.52, 29.18, 25.01, 24.29), 6),
    "T6": ((259.65, 187.95, 147.02, 123.73, 109.39, 95.25, 85.26, 80.06, 74.62, 68.56), 5),
}

NSL_FEATURES = ("src_bytes", "dst_bytes", "count", "dst_host_diff_srv_rate")
NSL_RULES = 46
NSL_CLASSES = {"normal": "Normal", "dos": "DoS", "u2r": "U2R", "r2l": "R2L", "probe": "Probe"}
"""In the order in which the paper numbers them."""
NSL_RECALL = {
    "Published decision tree": (91.22, 97.24, 15.38, 1.43, 78.13),
    "Published naive Bayes": (89.22, 96.65, 7.69, 8.57, 88.13),
    "Published BPNN": (89.75, 97.20, 23.08, 5.71, 88.75),
    "Published FC-ANN": (91.32, 96.70, 76.92, 58.57, 80.00),
    "Published MOPF": (None, 96.89, 77.98, 81.13, 85.92),
    "Published, before tuning": (77.10, 94.07, 57.69, 55.29, 78.71),
    "Published": (93.10, 97.84, 65.38, 84.65, 85.69),
}
"""It quotes MOPF from Bostani and Sheikhan (2017), four rivals from Wang et al. (2010)."""


def printed_rules() -> RuleBase:
    """The 28 rules for sin(x / pi) sin(y / pi), before tuning."""
    rules = tuple(
        Rule(
            f"rule {number}",
            (About("x", row[0:3]), About("y", row[3:6])),
            Linear(row[8], {"x": row[6], "y": row[7]}),
        )
        for number, row in enumerate(_RULES, 1)
    )
    return RuleBase((NumberInput("x", (0, 30)), NumberInput("y", (0, 30))), rules, t_norm="min")
